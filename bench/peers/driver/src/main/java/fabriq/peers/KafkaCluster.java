package fabriq.peers;

import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.TreeMap;
import org.apache.kafka.common.Uuid;

/** Starts three Kafka nodes, each both broker and controller. Failure detection keeps its default time-outs. */
final class KafkaCluster {
    /** The parallel collector has no concurrent threads or costly barriers to take the few cores from the broker. */
    private static final List<String> JVM = List.of("-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-XX:-UsePerfData",
        "-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");

    private static final String BROKER = """
        process.roles=broker,controller
        controller.listener.names=CONTROLLER
        inter.broker.listener.name=PLAINTEXT
        listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
        auto.create.topics.enable=false
        default.replication.factor=3
        min.insync.replicas=2
        unclean.leader.election.enable=false
        offsets.topic.replication.factor=3
        offsets.topic.num.partitions=3
        share.coordinator.state.topic.replication.factor=3
        share.coordinator.state.topic.min.isr=2
        share.coordinator.state.topic.num.partitions=3
        # The widest window of unacked records that Kafka allows.
        group.share.max.partition.max.record.locks=10000
        group.share.partition.max.record.locks=10000
        # Quick joins.
        group.share.min.heartbeat.interval.ms=250
        group.share.heartbeat.interval.ms=250
        group.share.assignment.interval.ms=0
        group.initial.rebalance.delay.ms=0
        num.network.threads=2
        num.io.threads=4
        # The kernel sizes socket buffers better than the fixed defaults do.
        socket.send.buffer.bytes=-1
        socket.receive.buffer.bytes=-1
        replica.socket.receive.buffer.bytes=-1
        message.max.bytes=4194304
        replica.fetch.max.bytes=4194304
        # A follower learns of a new topic only once its current fetch returns.
        replica.fetch.wait.max.ms=250
        replica.fetch.backoff.ms=100
        # Deleted topics free their space at once, and nothing is compacted, so the cleaner needs no 128 MB.
        log.segment.delete.delay.ms=100
        log.initial.task.delay.ms=100
        log.cleaner.dedupe.buffer.size=8388608
        """;

    private KafkaCluster() { }

    /** Returns the bootstrap servers, which may not be listening yet, and adds what it chose to {@code report}. */
    static String start(Path jars, boolean fsync, Children children, Map<String, Object> report) throws Exception {
        // Set on the broker, not the topic, so that the acks in the share coordinator's topic are synced too.
        Map<String, Object> common = Settings.parse(BROKER + (fsync ? "log.flush.interval.messages=1" : ""));
        report.put("broker", common);
        report.put("broker_jvm", String.join(" ", JVM));

        int[] ports = Children.freePorts(2 * Children.NODES);
        StringJoiner servers = new StringJoiner(",");
        StringJoiner voters = new StringJoiner(",");
        for (int node = 0; node < Children.NODES; node++) {
            servers.add(Children.host(node) + ":" + ports[2 * node]);
            voters.add(node + "@" + Children.host(node) + ":" + ports[2 * node + 1]);
        }

        String clusterId = "--cluster-id=" + Uuid.randomUuid();
        List<String> files = new ArrayList<>();
        List<Process> formats = new ArrayList<>();
        for (int node = 0; node < Children.NODES; node++) {
            Path folder = children.newFolder("kafka-" + node);
            String listener = "PLAINTEXT://" + Children.host(node) + ":" + ports[2 * node];
            Map<String, Object> own = new TreeMap<>(common);
            own.put("node.id", node);
            own.put("controller.quorum.voters", voters);
            String controller = "CONTROLLER://" + Children.host(node) + ":" + ports[2 * node + 1];
            own.put("listeners", listener + "," + controller);
            own.put("advertised.listeners", listener);
            own.put("log.dirs", folder.resolve("data"));
            files.add(Settings.write(folder.resolve("server.properties"), own).toString());
            formats.add(children.start("format-" + node, java(jars, "-XX:TieredStopAtLevel=1",
                "kafka.tools.StorageTool", "format", clusterId, "--config", files.get(node)), Map.of()));
        }
        for (Process format : formats) {
            children.finish(format);
        }
        children.checkAlive();
        for (int node = 0; node < Children.NODES; node++) {
            List<String> broker = java(jars, "kafka.Kafka", files.get(node));
            children.startBroker("kafka-" + node, Children.onHost(node, broker), Map.of());
        }
        return servers.toString();
    }

    private static List<String> java(Path jars, String... arguments) {
        List<String> command = new ArrayList<>();
        command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
        command.addAll(JVM);
        command.addAll(List.of("-cp", jars + "/*"));
        command.addAll(List.of(arguments));
        return command;
    }
}
