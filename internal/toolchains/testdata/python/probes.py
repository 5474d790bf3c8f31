"""Does what Python's test suites do, and prints a line for each probe."""

import asyncio
import concurrent.futures
import fcntl
import getpass
import grp
import http.server
import multiprocessing
import os
import pty
import pwd
import resource
import shutil
import socket
import sqlite3
import struct
import subprocess
import tempfile
import threading
import urllib.request
import venv
from multiprocessing import shared_memory

probes = []


def probe(function):
    probes.append(function)


def in_temp(name):
    return os.path.join(tempfile.mkdtemp(), name)


def converse(family, address, dial=None):
    with socket.socket(family) as listener, socket.socket(family) as client:
        listener.bind(address)
        listener.listen()
        client.connect((dial, listener.getsockname()[1]) if dial else listener.getsockname())
        server, peer = listener.accept()
        client.sendall(b"hello")
        client.shutdown(socket.SHUT_WR)
        return server.makefile().read(), peer == client.getsockname(), server.getsockname() == client.getpeername()


@probe
def tcp():
    return converse(socket.AF_INET, ("127.0.0.1", 0)), converse(socket.AF_INET, ("127.0.0.2", 8080))


@probe
def tcp_ipv6():
    return converse(socket.AF_INET6, ("::1", 0))


@probe
def tcp_any_address():
    return converse(socket.AF_INET, ("", 0), "localhost"), converse(socket.AF_INET, ("", 0), "0.0.0.0")


@probe
def tcp_free_port():
    with socket.socket() as finder:
        finder.bind(("", 0))
        port = finder.getsockname()[1]
    return converse(socket.AF_INET, ("localhost", port))


def closed_by_peer(linger):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection(listener.getsockname())
        with listener.accept()[0] as server:
            server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("2i", linger, 0))
        return client


@probe
def tcp_late_write():
    return closed_by_peer(linger=False).send(b"x")


@probe
def tcp_reset():
    try:
        return closed_by_peer(linger=True).recv(1)
    except ConnectionResetError:
        return "reset"


@probe
def http_server():
    server = http.server.ThreadingHTTPServer(("localhost", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return urllib.request.urlopen(f"http://localhost:{server.server_port}/probes.py").status


@probe
def event_loop():
    async def main():
        server = await asyncio.start_server(lambda _, writer: writer.write(b"hello\n"), "127.0.0.1", 0)
        reader, _ = await asyncio.open_connection(*server.sockets[0].getsockname())
        child = await asyncio.create_subprocess_shell("exit 3")
        return await reader.readline(), await child.wait()

    return asyncio.run(main())


@probe
def unix():
    return converse(socket.AF_UNIX, in_temp("socket")), converse(socket.AF_UNIX, "relative.sock")


@probe
def unix_long_path():
    name = "s" * 60  # about what pytest adds to the temp folder
    return converse(socket.AF_UNIX, os.path.join(tempfile.gettempdir(), name))


@probe
def unix_abstract():
    return converse(socket.AF_UNIX, "\0probes")


@probe
def unix_any_name():
    with socket.socket(socket.AF_UNIX) as unnamed:
        unnamed.bind("")
        return len(unnamed.getsockname())


@probe
def unix_datagram():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
        server.bind(in_temp("socket"))
        client.sendto(b"hello", server.getsockname())
        return server.recv(5)


@probe
def unix_peer():
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
        listener.bind(in_temp("socket"))
        listener.listen()
        client.connect(listener.getsockname())
        pid, uid, _ = struct.unpack("3i", listener.accept()[0].getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return pid == os.getpid(), uid == os.getuid()


@probe
def pass_descriptor():
    left, right = socket.socketpair()
    reading, writing = os.pipe()
    socket.send_fds(left, [b"x"], [writing])
    os.write(socket.recv_fds(right, 1, 1)[1][0], b"hello")
    return os.read(reading, 5)


@probe
def workers():
    results = []
    for method in "fork", "spawn", "forkserver":
        ours, theirs = multiprocessing.Pipe()
        worker = multiprocessing.get_context(method).Process(target=theirs.send, args=(method,))
        worker.start()
        theirs.close()
        results.append(ours.recv())
        worker.join()
    return results


@probe
def process_pool():
    with multiprocessing.Pool(2) as pool, concurrent.futures.ProcessPoolExecutor(2) as executor:
        return pool.map(abs, [-1, -2]), executor.submit(abs, -3).result()


@probe
def posix_shm():
    first = shared_memory.SharedMemory(create=True, size=1)
    second = shared_memory.SharedMemory(first.name)
    first.buf[0] = 7
    first.unlink()
    return second.buf[0]


@probe
def temp_files():
    tree = shutil.copytree(os.path.dirname(venv.__file__), in_temp("tree"))
    os.symlink("__init__.py", f"{tree}/soft")
    os.link(f"{tree}/__init__.py", f"{tree}/hard")
    os.mkfifo(f"{tree}/fifo")
    with tempfile.TemporaryFile() as unnamed:
        fcntl.flock(unnamed, fcntl.LOCK_EX)
    links = os.stat(f"{tree}/soft").st_nlink
    shutil.rmtree(tree)
    return links


@probe
def database():
    connection = sqlite3.connect(in_temp("db"))
    mode = connection.execute("pragma journal_mode = wal").fetchone()
    connection.execute("create table t as select 7")
    return mode, connection.execute("select * from t").fetchone()


@probe
def virtual_environment():
    venv.create("venv", symlinks=True)
    return subprocess.check_output(["venv/bin/python", "-c", "import sys; print(sys.prefix != sys.base_prefix)"])


@probe
def terminal():
    pid, master = pty.fork()
    if pid == 0:
        os.execvp("sh", ["sh", "-c", "test -c $(tty) && echo ready >/dev/tty && exec cat"])
    ready = os.read(master, 5)
    os.write(master, b"\x03")
    return ready, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@probe
def user_name():
    return getpass.getuser()


@probe
def user_lookup():
    user = pwd.getpwnam(getpass.getuser())
    return user.pw_uid == os.getuid(), grp.getgrgid(os.getgid()).gr_gid == user.pw_gid, os.access(user.pw_shell, os.X_OK)


@probe
def home():
    with tempfile.NamedTemporaryFile(dir=pwd.getpwuid(os.getuid()).pw_dir) as file:
        return os.path.dirname(file.name) == os.path.expanduser("~")


@probe
def host_name():
    return socket.gethostname()


@probe
def host_lookup():
    return converse(socket.AF_INET, (socket.getfqdn(), 0))


@probe
def open_files():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return len([open(os.devnull) for _ in range(2000)])


@probe
def processors():
    return os.cpu_count(), len(os.sched_getaffinity(0))


if __name__ == "__main__":
    for function in probes:
        try:
            result = function()
        except Exception as error:
            result = f"failed: {error!r}"
        print(f"{function.__name__.replace('_', '-')}: {result}", flush=True)
