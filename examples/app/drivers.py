"""Just enough of two protocols for the example to run with nothing installed.

A real app would install its drivers in a setup step.
"""

import base64
import hashlib
import hmac
import secrets
import socket
import struct
from urllib.parse import urlparse


def connect(url):
    with socket.create_connection((url.hostname, url.port)) as connection:
        return connection.makefile("rwb")


class Redis:
    def __init__(self, url):
        url = urlparse(url)
        self.stream = connect(url)
        self.call("AUTH", url.password)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.close()

    def call(self, *words):
        self.stream.write(" ".join(words).encode() + b"\r\n")
        self.stream.flush()
        reply = self.stream.readline().decode().strip()
        if reply.startswith("-"):
            raise RuntimeError(reply)
        return reply[1:]


class Postgres:
    def __init__(self, url):
        url = urlparse(url)
        self.stream = connect(url)
        self.send(b"", struct.pack("!i", 3 << 16) + f"user\0{url.username}\0database\0{url.path[1:]}\0\0".encode())
        self.receive()
        self.authenticate(url.password)
        self.rows()

    def authenticate(self, password):
        hello = f"n=,r={secrets.token_hex()}"
        self.send(b"p", b"SCRAM-SHA-256\0" + sized("n,," + hello))
        challenge = self.receive()[1][4:].decode()
        fields = dict(field.split("=", 1) for field in challenge.split(","))
        salted = hashlib.pbkdf2_hmac("sha256", password.encode(), base64.b64decode(fields["s"]), int(fields["i"]))
        key, answer = hmac.digest(salted, b"Client Key", "sha256"), f"c=biws,r={fields['r']}"
        signature = hmac.digest(hashlib.sha256(key).digest(), f"{hello},{challenge},{answer}".encode(), "sha256")
        self.send(b"p", answer.encode() + b",p=" + base64.b64encode(bytes(a ^ b for a, b in zip(key, signature))))

    def query(self, sql, *values):
        self.send(b"P", f"\0{sql}\0\0\0".encode())
        self.send(b"B", b"\0\0\0\0" + struct.pack("!h", len(values)) + b"".join(map(sized, values)) + b"\0\0")
        self.send(b"E", b"\0\0\0\0\0")
        self.send(b"S", b"")
        return self.rows()

    def rows(self):
        rows = []
        while (message := self.receive())[0] != b"Z":
            if message[0] == b"D":
                rows.append(list(columns(message[1][2:])))
        return rows

    def send(self, kind, body):
        self.stream.write(kind + struct.pack("!i", len(body) + 4) + body)
        self.stream.flush()

    def receive(self):
        kind, size = struct.unpack("!ci", self.stream.read(5))
        body = self.stream.read(size - 4)
        if kind == b"E":
            raise RuntimeError(body.decode().replace("\0", " "))
        return kind, body


def sized(text):
    return struct.pack("!i", len(text.encode())) + text.encode()


def columns(body):
    while body:
        end = 4 + max(0, struct.unpack("!i", body[:4])[0])
        yield body[4:end].decode()
        body = body[end:]
