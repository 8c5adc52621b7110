package fabriq.peers;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** The processes that the driver started. They and their descendants are killed when it exits. */
final class Children {
    static final String HOST = "127.0.0.1";
    static final int NODES = 3;

    private record Child(String name, Process process, Path log) { }

    /** Set if each node has a network namespace, from {@code node0} on. It lists their addresses. */
    private static final String HOSTS = System.getenv("FABRIQ_BENCH_HOSTS");
    private static final int LOG_LINES_SHOWN = 25;

    private final Path dir;
    private final List<Child> running = new ArrayList<>();
    private final List<Long> brokerPids = new ArrayList<>();
    private boolean exiting;

    Children(Path dir) {
        this.dir = dir;
        Runtime.getRuntime().addShutdownHook(new Thread(this::killAll));
    }

    static String host(int node) {
        return HOSTS == null ? HOST : HOSTS.split(",")[node];
    }

    /** The command as it is to be run for that address. */
    static List<String> onHost(int node, List<String> command) {
        List<String> whole = new ArrayList<>(command);
        if (HOSTS != null) {
            whole.addAll(0, List.of("nsenter", "--net=/run/netns/node" + node));
        }
        return whole;
    }

    /** Distinct loopback ports that are free now. */
    static int[] freePorts(int count) throws IOException {
        List<ServerSocket> held = new ArrayList<>();
        try {
            while (held.size() < count) {
                held.add(new ServerSocket(0, 1, InetAddress.getByName(HOST)));
            }
            return held.stream().mapToInt(ServerSocket::getLocalPort).toArray();
        } finally {
            for (ServerSocket socket : held) {
                socket.close();
            }
        }
    }

    Path newFolder(String name) throws IOException {
        Path folder = dir.resolve(name);
        if (Files.exists(folder)) {
            throw new IOException(folder + " is left from another cluster; name an empty folder");
        }
        return Files.createDirectories(folder);
    }

    synchronized Process start(String name, List<String> command, Map<String, String> environment) throws IOException {
        if (exiting) {
            throw new IOException("stopped while starting");
        }
        Path log = dir.resolve(name + ".log");
        ProcessBuilder builder = new ProcessBuilder(command).directory(dir.toFile()).redirectErrorStream(true)
            .redirectOutput(log.toFile());
        // The user's own installation must not lend its settings.
        builder.environment().keySet().removeIf(key -> key.startsWith("RABBITMQ_") || key.startsWith("ERL_"));
        builder.environment().putAll(environment);
        Process process = builder.start();
        running.add(new Child(name, process, log));
        return process;
    }

    void startBroker(String name, List<String> command, Map<String, String> environment) throws IOException {
        brokerPids.add(start(name, command, environment).pid());
    }

    List<Long> brokerPids() {
        return brokerPids;
    }

    /** Waits for a short-lived child. If it failed, {@link #checkAlive} says so. */
    void finish(Process process) throws InterruptedException {
        if (process.waitFor() == 0) {
            synchronized (this) {
                running.removeIf(child -> child.process() == process);
            }
        }
    }

    synchronized void checkAlive() throws IOException {
        for (Child child : running) {
            if (!child.process().isAlive()) {
                List<String> lines = Files.readAllLines(child.log());
                throw new IOException(child.name() + " exited with status " + child.process().exitValue() + "; "
                    + child.log() + " ends:\n"
                    + String.join("\n", lines.subList(Math.max(0, lines.size() - LOG_LINES_SHOWN), lines.size())));
            }
        }
    }

    private synchronized void killAll() {
        exiting = true;
        for (Child child : running) {
            if (child.process().isAlive()) {
                List<ProcessHandle> descendants = child.process().descendants().toList();
                child.process().destroyForcibly();
                descendants.forEach(ProcessHandle::destroyForcibly);
            }
        }
        running.forEach(child -> child.process().onExit().join());
    }
}
