"""A web server, a UDP echo, and a resolver that lists its queries in ~/queries."""
import http.server, os, socket, threading

POM = b"""<project><modelVersion>4.0.0</modelVersion>
<groupId>com.example</groupId><artifactId>parent</artifactId><version>1</version><packaging>pom</packaging></project>"""


class Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404 if self.path.endswith((".sha1", ".md5")) else 200)
        self.end_headers()
        self.wfile.write(POM if self.path.endswith(".pom") else b"served")

    def log_message(self, *_):
        pass


class BothVersions(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6


def resolve(query):
    end, labels = 12, []
    while query[end]:
        labels.append(query[end + 1 : end + 1 + query[end]].decode())
        end += query[end] + 1
    with open(os.path.expanduser("~/queries"), "a") as log:
        print(".".join(labels), file=log)
    answer = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4" + socket.inet_aton("192.0.2.7") if query[end + 1 : end + 3] == b"\0\1" else b""
    return query[:2] + b"\x81\x80\0\1\0" + bytes([bool(answer)]) + b"\0\0\0\0" + query[12 : end + 5] + answer


def serve_udp(address, reply):
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind(address)

    def loop():
        while True:
            datagram, client = server.recvfrom(4096)
            server.sendto(reply(datagram), client)

    threading.Thread(target=loop, daemon=True).start()


serve_udp(("127.0.0.53", 53), resolve)
serve_udp(("192.0.2.7", 7001), lambda _: b"first")
serve_udp(("192.0.2.7", 7002), lambda _: b"second")
serve_udp(("127.0.0.1", 7001), lambda _: b"loopback")
site = BothVersions(("::", 8080), Site)
print("ready", flush=True)
site.serve_forever()
