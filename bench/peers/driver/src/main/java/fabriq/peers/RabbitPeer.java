package fabriq.peers;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.MessageProperties;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** RabbitMQ's quorum queues, with persistent messages, publisher confirms and manual acks. */
final class RabbitPeer implements Peer {
    private static final long CONFIRM_TIMEOUT_MILLIS = 10_000;

    private final RabbitNodes nodes;
    private String version;

    RabbitPeer(String uris) throws Exception {
        nodes = new RabbitNodes(uris);
    }

    @Override
    public String version() {
        return version;
    }

    @Override
    public Map<String, Object> settings(Workload workload) {
        return Map.of("tuning", RabbitTuning.of(workload), "queue_arguments", RabbitNodes.QUEUE_ARGUMENTS,
            "protocol", "AMQP 0-9-1", "persistent", true, "publisher_confirms", true, "manual_acks", true,
            "publishers", RabbitTuning.of(workload).publishers(workload));
    }

    @Override
    public boolean promisesOrder() {
        return true;
    }

    /** AMQP cannot list a queue's members, so every node must get a confirm from a new queue led by every other. */
    @Override
    public void checkWhole() throws Exception {
        List<Connection> connections = new ArrayList<>();
        try {
            List<Channel> channels = new ArrayList<>();
            for (int node = 0; node < nodes.count(); node++) {
                connections.add(nodes.connect(node));
                channels.add(connections.get(node).createChannel());
                channels.get(node).confirmSelect();
            }
            version = String.valueOf(connections.get(0).getServerProperties().get("version"));
            for (Channel leader : channels) {
                checkQueueOn(leader, channels);
            }
        } finally {
            connections.forEach(RabbitNodes::drop);
        }
    }

    private static void checkQueueOn(Channel leader, List<Channel> channels) throws Exception {
        String queue = RabbitNodes.declareQueue(leader);
        try {
            for (Channel channel : channels) {
                channel.queueDeclarePassive(queue);
                channel.basicPublish("", queue, MessageProperties.MINIMAL_PERSISTENT_BASIC, new byte[0]);
                channel.waitForConfirmsOrDie(CONFIRM_TIMEOUT_MILLIS);
            }
        } finally {
            leader.queueDelete(queue);
        }
    }

    @Override
    public Flow open(Workload workload, Ledger ledger) throws Exception {
        RabbitFlow flow = new RabbitFlow(nodes, workload, ledger);
        try {
            flow.connect();
            return flow;
        } catch (Exception failure) {
            flow.close();
            throw failure;
        }
    }
}
