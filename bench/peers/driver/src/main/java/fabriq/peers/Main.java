package fabriq.peers;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonObject;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.Map;
import java.util.TreeMap;

/**
 * Starts a peer, prints {@code {"pids", "version", "settings"}}, then answers each line of stdin with one of stdout.
 *
 * <p>A request is a {@link Workload}, answered by a {@link Ledger.Result}, or {@code {"ready": true}}, answered by
 * {@code {}} once the cluster is whole. Either may be answered by {@code {"error"}}. The brokers are killed at the
 * end of stdin and on SIGTERM. Between requests no client is at work, so all the processes may be suspended.
 */
public final class Main {
    private static final Gson JSON = new GsonBuilder().disableHtmlEscaping()
        .setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).create();

    private Main() { }

    /** The arguments are the folder of fetched brokers, the system, the data folder and, optionally, an address. */
    public static void main(String[] args) {
        PrintStream replies = System.out;
        System.setOut(System.err);
        try {
            Children children = new Children(Path.of(args[2]).toAbsolutePath());
            Map<String, Object> settings = new TreeMap<>();
            Peer peer = start(Path.of(args[0]), args[1], args.length > 3 ? args[3] : null, children, settings);
            Patience.untilWhole(peer, children);
            // Coordinators and internal topics come into being on first use.
            peer.open(Workload.BATCHED, new Ledger(Workload.BATCHED)).close();
            Workload.KINDS.forEach((kind, workload) -> settings.put("client_" + kind, peer.settings(workload)));
            replies.println(JSON.toJson(
                Map.of("pids", children.brokerPids(), "version", peer.version(), "settings", settings)));

            BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            for (String line = requests.readLine(); line != null; line = requests.readLine()) {
                replies.println(JSON.toJson(answer(line, peer, children)));
            }
        } catch (Exception | LinkageError failure) {
            System.err.println(args[1] + ": " + describe(failure));
            System.exit(1);
        }
        System.exit(0);
    }

    private static Peer start(Path fetched, String system, String address, Children children,
            Map<String, Object> settings) throws Exception {
        if (system.equals("rabbitmq-quorum")) {
            return new RabbitPeer(
                address != null ? address : RabbitCluster.start(fetched.resolve("rabbitmq"), children, settings));
        }
        KafkaTarget.Kind kind = system.equals("fabriq-kafka") ? KafkaTarget.Kind.FABRIQ : KafkaTarget.Kind.OTHER_KAFKA;
        boolean fsync = system.endsWith("-fsync");
        KafkaTarget target = address != null ? KafkaTarget.running(kind, address)
            : KafkaTarget.own(KafkaCluster.start(fetched.resolve("kafka"), fsync, children, settings));
        return new KafkaPeer(target, system.startsWith("kafka-share"));
    }

    private static Object answer(String line, Peer peer, Children children) {
        try {
            JsonObject request = JSON.fromJson(line, JsonObject.class);
            if (request.has("ready")) {
                Patience.untilWhole(peer, children);
                return Map.of();
            }
            return Load.run(JSON.fromJson(request, Workload.class), peer);
        } catch (Exception failure) {
            return Map.of("error", describe(failure));
        }
    }

    private static String describe(Throwable failure) {
        String text = failure.getMessage() == null ? failure.toString() : failure.getMessage();
        return failure.getCause() == null ? text : text + ": " + describe(failure.getCause());
    }
}
