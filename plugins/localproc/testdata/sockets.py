"""Uses sockets and terminals, and prints what happens. A sandbox must print what the host does."""
import errno, os, pty, select, signal, socket, struct, sys, tempfile, threading, time
from socket import AF_INET, AF_INET6, AF_UNIX, SOL_SOCKET


def outcome(action, *args):
    try:
        action(*args)
        return "ok"
    except OSError as e:
        return errno.errorcode[e.errno]


def new(family=AF_INET, *options):
    s = socket.socket(family)
    for level, name, value in options:
        s.setsockopt(level, name, value)
    return s


def listening(address=("127.0.0.1", 0), family=AF_INET, *options):
    s = new(family, *options)
    s.bind(address)
    s.listen(1024)
    return s


def dial(address, family=AF_INET):
    s = new(family)
    s.connect(address)
    return s


def readable(s, wait=0):
    return bool(select.select([s], [], [], wait)[0])


def await_accept(thread):
    accept4 = {"x86_64": "288", "aarch64": "242"}[os.uname().machine]
    while open(f"/proc/{thread}/syscall").read().split()[0] != accept4:
        time.sleep(0.001)


REUSE, SHARE = (SOL_SOCKET, socket.SO_REUSEADDR, 1), (SOL_SOCKET, socket.SO_REUSEPORT, 1)


def addresses():
    for host, target in ("127.0.0.1", "127.0.0.1"), ("0.0.0.0", "127.0.0.2"), ("0.0.0.0", "0.0.0.0"):
        server = listening((host, 0))
        client = dial((target, server.getsockname()[1]))
        accepted, peer = server.accept()
        yield server.getsockname()[0], accepted.getsockname()[0], peer[0]
        yield peer == client.getsockname() == accepted.getpeername(), client.getpeername() == accepted.getsockname()
    server = listening()
    yield new().getsockname(), outcome(new().getpeername), outcome(dial, ("127.0.0.2", server.getsockname()[1]))


def ipv6():
    for only in 0, 1:
        server = listening(("::", 0), AF_INET6, (socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, only))
        port = server.getsockname()[1]
        for address, family in ("::1", AF_INET6), ("127.0.0.1", AF_INET), ("::ffff:127.0.0.1", AF_INET6):
            result = outcome(dial, (address, port), family)
            yield result, result == "ok" and server.accept()[1][0]
        yield outcome(listening, ("0.0.0.0", port))


def ports():
    first = listening(("127.0.0.1", 0), AF_INET, REUSE)
    address = first.getsockname()
    yield outcome(listening, address, AF_INET, REUSE), outcome(listening, ("0.0.0.0", address[1])), outcome(first.bind, address)
    first.close()
    yield outcome(dial, address), outcome(listening, address)
    idle = new()
    idle.bind(("127.0.0.1", 0))
    address = idle.getsockname()
    yield outcome(dial, address), outcome(listening, address), outcome(idle.accept)
    idle.close()
    shared = listening(address, AF_INET, SHARE)
    yield outcome(listening, shared.getsockname(), AF_INET, SHARE), outcome(listening, ("192.0.2.99", 0))


def options():
    server = listening(("127.0.0.1", 0), AF_INET, (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1))
    client = dial(server.getsockname())
    for s in server, client, server.accept()[0]:
        copy = socket.socket(fileno=os.dup(s.fileno()))
        yield copy.family, copy.type, copy.proto, s.getsockopt(SOL_SOCKET, socket.SO_ACCEPTCONN), s.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def readiness():
    server = listening()
    server.setblocking(False)
    yield readable(server), outcome(server.accept)
    clients = [dial(server.getsockname()) for _ in range(600)]
    for client in clients:
        assert readable(server, 30) and server.accept()[1] == client.getsockname()
    yield readable(server)
    orphan = dial(server.getsockname())
    server.close()
    yield readable(orphan, 30)


def workers():
    server = listening()
    address = server.getsockname()
    if (worker := os.fork()) == 0:
        accepted = server.accept()[0]
        accepted.sendall(accepted.makefile("rb").read().upper())
        os._exit(0)
    server.close()
    await_accept(worker)
    client = dial(address)
    client.sendall(b"work" * 100000)
    client.shutdown(socket.SHUT_WR)
    yield client.makefile("rb").read() == b"WORK" * 100000, os.waitpid(worker, 0)[1], outcome(dial, address)


def waiting():
    server = listening()
    if (worker := os.fork()) == 0:
        signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
        threading.Thread(target=lambda: (signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]), server.accept())).start()
        server.accept()
    for number in signal.SIGSTOP, signal.SIGTERM:
        os.kill(worker, signal.SIGCONT)
        while len(threads := os.listdir(f"/proc/{worker}/task")) < 2:
            time.sleep(0.001)
        for thread in threads:
            await_accept(thread)
        os.kill(worker, number)
        yield os.waitpid(worker, os.WUNTRACED)[1]
    server.setsockopt(SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 1000))
    yield outcome(server.accept)
    server, results = listening(), []
    thread = threading.Thread(target=lambda: results.append(outcome(server.accept)))
    thread.start()
    await_accept(thread.native_id)
    server.shutdown(socket.SHUT_RDWR)
    thread.join()
    yield results


def unix():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.umask(0o077)
        for name in "relative", "/proc/self/cwd/absolute", f"\0abstract{os.getpid()}".encode():
            server = listening(name, AF_UNIX)
            client = dial(name, AF_UNIX)
            accepted, peer = server.accept()
            socket.send_fds(client, [b"x"], [0])
            yield peer, server.getsockname() == client.getpeername() == name, len(socket.recv_fds(accepted, 1, 1)[1]), outcome(listening, name, AF_UNIX)
            server.close()
            yield outcome(dial, name, AF_UNIX)
        server = listening("old", AF_UNIX)
        os.rename("old", "new")
        yield outcome(dial, "old", AF_UNIX), outcome(dial, "new", AF_UNIX), oct(os.stat("new").st_mode), outcome(new(AF_UNIX).listen)
        os.chdir("/")


def terminals():
    child, master = pty.fork()
    if child == 0:
        os.write(os.open(os.ttyname(0), os.O_RDWR), b"by name, ")
        os.execvp("sh", ["sh", "-c", "read line && echo $line >/dev/tty"])
    yield os.read(master, len("by name, "))
    os.write(master, b"typed\n")
    output = b""
    while output.count(b"\n") < 2:
        output += os.read(master, 99)
    yield output, os.waitpid(child, 0)[1]


for case in sys.argv[1:]:
    for result in globals()[case]():
        print(case, result, flush=True)
