FROM debian:bookworm-slim

RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      tigervnc-standalone-server tigervnc-tools openbox novnc websockify \
      xterm xdotool scrot fonts-dejavu-core \
    && rm -rf /var/lib/apt/lists/*

# The port's URL then opens the desktop, and not a list of files.
RUN echo '<meta http-equiv="refresh" content="0; url=vnc.html?autoconnect=1&resize=scale">' >/usr/share/novnc/index.html

COPY display.sh /usr/local/bin/display.sh

# X wants root to own the folder of its sockets.
RUN install -d -m 1777 /tmp/.X11-unix && useradd --create-home --shell /bin/bash desktop
USER desktop
