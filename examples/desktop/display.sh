#!/bin/sh
# Runs the virtual display, which is also a VNC server on the sandbox's loopback.
set -eu
umask 077

# Any user of the host can reach a port, and so can any page in its browser. VNC uses 8 characters.
[ -s ~/password ] || head -c 6 /dev/urandom | base64 >~/password
tigervncpasswd -f <~/password >~/.vncpasswd

# A sandbox that was stopped still has the last display's lock.
rm -f "/tmp/.X${DISPLAY#:}-lock"
exec Xtigervnc "$DISPLAY" -geometry "$SCREEN" -depth 24 -desktop "$SBX_SANDBOX" \
  -rfbport 5900 -localhost -AlwaysShared -SecurityTypes VncAuth -PasswordFile ~/.vncpasswd
