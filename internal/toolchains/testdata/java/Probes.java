import com.sun.net.httpserver.HttpServer;
import java.io.File;
import java.lang.management.ManagementFactory;
import java.net.*;
import java.nio.ByteBuffer;
import java.nio.channels.*;
import java.nio.file.*;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.prefs.Preferences;

/** Does what Java's test suites do, and prints a line for each probe. */
public class Probes {
    static void probe(String name, Callable<Object> probe) {
        try {
            System.out.println(name + ": " + probe.call());
        } catch (Exception | InternalError failure) {
            System.out.println(name + ": failed: " + failure);
        }
    }

    static Object tcp(InetAddress listen, InetAddress dial) throws Exception {
        try (var listener = new ServerSocket(0, 1, listen);
                var client = new Socket(dial, listener.getLocalPort());
                var server = listener.accept()) {
            client.getOutputStream().write(7);
            return List.of(
                    server.getInputStream().read(),
                    server.getRemoteSocketAddress().equals(client.getLocalSocketAddress()),
                    server.getLocalSocketAddress().equals(client.getRemoteSocketAddress()));
        }
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments.length > 0) { // a worker, which reports to its parent's port as a forked test runner does
            try (var parent = new Socket("localhost", Integer.parseInt(arguments[0]))) {
                parent.getOutputStream().write(7);
            }
            return;
        }
        var loopback = InetAddress.getLoopbackAddress();
        probe("tcp", () -> tcp(loopback, loopback));
        probe("tcp-ipv6", () -> tcp(InetAddress.getByName("::1"), InetAddress.getByName("::1")));
        probe("tcp-any-address", () -> tcp(null, InetAddress.getByName("localhost")));
        probe("http", () -> {
            var server = HttpServer.create(new InetSocketAddress(0), 0);
            server.createContext("/", exchange -> exchange.sendResponseHeaders(204, -1));
            server.start();
            var url = URI.create("http://localhost:" + server.getAddress().getPort()).toURL();
            return ((HttpURLConnection) url.openConnection()).getResponseCode();
        });
        probe("udp", () -> {
            try (var socket = DatagramChannel.open().bind(new InetSocketAddress(loopback, 0))) {
                socket.send(ByteBuffer.allocate(1), socket.getLocalAddress());
                return socket.receive(ByteBuffer.allocate(1)).equals(socket.getLocalAddress());
            }
        });
        probe("interfaces", () -> NetworkInterface.getByInetAddress(loopback).isLoopback());
        probe("unix", () -> {
            var address = UnixDomainSocketAddress.of("socket");
            try (var listener = ServerSocketChannel.open(StandardProtocolFamily.UNIX).bind(address);
                    var client = SocketChannel.open(address)) {
                client.write(ByteBuffer.allocate(3));
                return listener.accept().read(ByteBuffer.allocate(3));
            }
        });
        probe("workers", () -> {
            try (var listener = new ServerSocket(0, 1, loopback)) {
                var java = ProcessHandle.current().info().command().orElseThrow();
                var worker = new ProcessBuilder(java, "Probes", "" + listener.getLocalPort()).start();
                return worker.waitFor() == 0 ? listener.accept().getInputStream().read() : "the worker failed";
            }
        });
        probe("quiet-start", () -> { // tests compare a child's output
            var worker = new ProcessBuilder("java", "--dry-run", "Probes").redirectErrorStream(true).start();
            return worker.getInputStream().readAllBytes().length == 0;
        });
        probe("attach", () -> { // as mocking libraries and profilers do
            var pid = "" + ProcessHandle.current().pid();
            var tool = new ProcessBuilder("jcmd", pid, "VM.version").redirectErrorStream(true).start();
            var output = new String(tool.getInputStream().readAllBytes());
            if (tool.waitFor() != 0) {
                throw new IllegalStateException(output.lines().limit(3).toList().toString());
            }
            return output.contains("JDK");
        });
        probe("temp-files", () -> {
            var file = File.createTempFile("java", null);
            file.deleteOnExit();
            try (var channel = FileChannel.open(file.toPath(), StandardOpenOption.READ, StandardOpenOption.WRITE);
                    var lock = channel.lock()) {
                channel.map(FileChannel.MapMode.READ_WRITE, 0, 1).put((byte) 7);
            }
            return List.of(Files.readAllBytes(file.toPath())[0], file.setExecutable(true), Files.getFileStore(file.toPath()).isReadOnly());
        });
        probe("user-name", () -> System.getProperty("user.name"));
        probe("home", () -> {
            Preferences.userRoot().node("probes").flush();
            return System.getProperty("user.home").equals(System.getenv("HOME"));
        });
        probe("host-lookup", () -> tcp(InetAddress.getLocalHost(), InetAddress.getLocalHost()));
        probe("memory", () -> {
            var system = (com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
            return Runtime.getRuntime().maxMemory() < system.getTotalMemorySize();
        });
        System.exit(0);
    }
}
