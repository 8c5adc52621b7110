package fabriq.peers;

import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.UUID;

/** Starts three RabbitMQ nodes with no plug-ins, and a port mapper of their own. */
final class RabbitCluster {
    /** No busy waiting, and no schedulers bound to cores, as the nodes share them. */
    private static final String ERLANG = "+sbwt none +sbwtdcpu none +sbwtdio none +stbt u";

    private static final String BROKER = """
        cluster_formation.peer_discovery_backend=classic_config
        cluster_formation.discovery_retry_interval=250
        cluster_formation.discovery_retry_limit=240
        queue_leader_locator=client-local
        collect_statistics_interval=60000
        log.console=true
        log.console.level=warning
        log.file=false
        """;

    /** Lets a channel have more messages on their way to a queue before flow control stops it. */
    private static final String ADVANCED = "[{rabbit, [{quorum_commands_soft_limit, 1024}]}].";

    private RabbitCluster() { }

    /** Returns the nodes' URIs, which may not be listening yet, and adds what it chose to {@code report}. */
    static String start(Path prefix, Children children, Map<String, Object> report) throws Exception {
        report.put("broker", Settings.parse(BROKER));
        report.put("broker_advanced", ADVANCED);
        report.put("broker_erlang", ERLANG);

        int[] ports = Children.freePorts(2 * Children.NODES + 1);
        String mapperPort = String.valueOf(ports[2 * Children.NODES]);
        children.start("epmd",
            List.of(prefix.resolve("bin/epmd").toString(), "-address", Children.HOST, "-port", mapperPort), Map.of());

        String cookie = UUID.randomUUID().toString();
        StringJoiner uris = new StringJoiner(",");
        for (int node = 0; node < Children.NODES; node++) {
            Path folder = children.newFolder("rabbitmq-" + node);
            Files.setPosixFilePermissions(Files.writeString(folder.resolve(".erlang.cookie"), cookie),
                PosixFilePermissions.fromString("r--------"));
            String listener = Children.HOST + ":" + ports[2 * node];
            Map<String, String> environment = configure(folder, listener);
            environment.put("PATH", prefix.resolve("bin") + ":" + System.getenv("PATH"));
            environment.put("ERL_EPMD_PORT", mapperPort);
            environment.put("RABBITMQ_NODENAME", nodeName(node));
            environment.put("RABBITMQ_NODE_PORT", String.valueOf(ports[2 * node]));
            environment.put("RABBITMQ_DIST_PORT", String.valueOf(ports[2 * node + 1]));
            children.startBroker("rabbitmq-" + node,
                List.of(prefix.resolve("lib/rabbitmq/sbin/rabbitmq-server").toString()), environment);
            uris.add("amqp://" + listener);
        }
        return uris.toString();
    }

    private static String nodeName(int node) {
        return "rabbit" + node + "@localhost";
    }

    /** Writes a node's files, and returns the environment that points to them. */
    private static Map<String, String> configure(Path folder, String listener) throws Exception {
        Map<String, Object> settings = Settings.parse(BROKER);
        settings.put("listeners.tcp.1", listener);
        for (int node = 0; node < Children.NODES; node++) {
            settings.put("cluster_formation.classic_config.nodes." + (node + 1), nodeName(node));
        }
        Map<String, String> environment = new HashMap<>();
        Map.of(
            "HOME", folder,
            "RABBITMQ_CONFIG_FILE", Settings.write(folder.resolve("rabbitmq.conf"), settings),
            "RABBITMQ_ADVANCED_CONFIG_FILE", Files.writeString(folder.resolve("advanced.config"), ADVANCED + "\n"),
            "RABBITMQ_ENABLED_PLUGINS_FILE", Files.writeString(folder.resolve("enabled_plugins"), "[].\n"),
            "RABBITMQ_CONF_ENV_FILE", folder.resolve("rabbitmq-env.conf"),
            "RABBITMQ_MNESIA_BASE", folder.resolve("data"),
            "RABBITMQ_LOG_BASE", folder.resolve("log")
        ).forEach((key, path) -> environment.put(key, path.toString()));
        environment.put("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", ERLANG);
        environment.put("RABBITMQ_NODE_IP_ADDRESS", Children.HOST);
        environment.put("ERL_EPMD_ADDRESS", Children.HOST);
        // These flags also reach the short-lived Erlang nodes that a broker starts while it boots.
        environment.put("ERL_AFLAGS", "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}");
        // Makes the script exec the runtime, so that the process that was started is the broker.
        environment.put("RUNNING_UNDER_SYSTEMD", "true");
        return environment;
    }
}
