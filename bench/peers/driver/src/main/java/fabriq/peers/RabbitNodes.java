package fabriq.peers;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.TimeoutException;
import javax.net.ssl.SSLContext;

/** Connections to the nodes of a RabbitMQ cluster. */
final class RabbitNodes {
    static final Map<String, Object> QUEUE_ARGUMENTS = Map.of("x-queue-type", "quorum",
        "x-quorum-initial-group-size", Children.NODES, "x-queue-leader-locator", "client-local");

    private static final int CONNECT_TIMEOUT_MILLIS = 5000;
    private static final int CALL_TIMEOUT_MILLIS = 30_000;
    private static final int CLOSE_TIMEOUT_MILLIS = 1000;

    private final List<ConnectionFactory> factories = new ArrayList<>();

    RabbitNodes(String uris) throws Exception {
        for (String uri : uris.split(",")) {
            ConnectionFactory factory = new ConnectionFactory();
            if (uri.startsWith("amqps:")) {
                // Left to itself, the library would trust any certificate.
                factory.useSslProtocol(SSLContext.getDefault());
                factory.enableHostnameVerification();
            }
            factory.setUri(uri);
            // The library's recovery waits for seconds and does not resend; the publisher and consumer do their own.
            factory.setAutomaticRecoveryEnabled(false);
            factory.setConnectionTimeout(CONNECT_TIMEOUT_MILLIS);
            factory.setChannelRpcTimeout(CALL_TIMEOUT_MILLIS);
            factories.add(factory);
        }
    }

    int count() {
        return factories.size();
    }

    Connection connect(int node) throws IOException, TimeoutException {
        return factories.get(node % count()).newConnection();
    }

    /** A channel on a connection of its own, to this node or else to the next that answers. */
    Channel channelNear(int node) throws IOException {
        Exception last = null;
        for (int next = node; next < node + count(); next++) {
            try {
                return connect(next).createChannel();
            } catch (IOException | TimeoutException | RuntimeException failure) {
                last = failure;
            }
        }
        throw new IOException("no node answers", last);
    }

    static String declareQueue(Channel leader) throws IOException {
        return leader.queueDeclare("fabriq-bench-" + UUID.randomUUID(), true, false, false, QUEUE_ARGUMENTS).getQueue();
    }

    static void drop(Connection connection) {
        connection.abort(CLOSE_TIMEOUT_MILLIS);
    }
}
