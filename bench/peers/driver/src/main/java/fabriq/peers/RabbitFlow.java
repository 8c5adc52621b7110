package fabriq.peers;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ShutdownSignalException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** Quorum queues with one publisher and one consumer each. A key belongs to one queue, which keeps its order. */
final class RabbitFlow implements Peer.Flow {
    private final RabbitNodes nodes;
    private final Workload workload;
    private final Ledger ledger;
    private final RabbitTuning tuning;
    private final List<String> queues = new ArrayList<>();
    private final List<RabbitPublisher> publishers = new ArrayList<>();
    private final List<RabbitConsumer> consumers = new ArrayList<>();

    RabbitFlow(RabbitNodes nodes, Workload workload, Ledger ledger) {
        this.nodes = nodes;
        this.workload = workload;
        this.ledger = ledger;
        tuning = RabbitTuning.of(workload);
    }

    void connect() throws Exception {
        for (int node = 0; node < tuning.queues(); node++) {
            Channel channel = nodes.channelNear(node);
            try {
                queues.add(RabbitNodes.declareQueue(channel));
            } finally {
                RabbitNodes.drop(channel.getConnection());
            }
            publishers.add(new RabbitPublisher(nodes, node, queues.get(node), workload, ledger));
            consumers.add(new RabbitConsumer(nodes, node, queues.get(node), tuning, ledger));
            publishers.get(node).connect();
            consumers.get(node).connect();
            publishers.get(node).send(Body.PROBE, 0);
        }
        ledger.awaitProbes(tuning.queues());
    }

    @Override
    public void send(long number, long sentAt) throws InterruptedException {
        long turn = workload.keys() > 0 ? number % workload.keys() : number / tuning.runLength();
        publishers.get((int) (turn % publishers.size())).send(number, sentAt);
    }

    @Override
    public void pause() throws IOException {
        for (RabbitConsumer consumer : consumers) {
            consumer.pause();
        }
    }

    @Override
    public void resume() throws IOException {
        for (RabbitConsumer consumer : consumers) {
            consumer.resume();
        }
    }

    @Override
    public void flushAcks() {
        consumers.forEach(RabbitConsumer::flushAcks);
    }

    @Override
    public void close() {
        publishers.forEach(RabbitLink::close);
        consumers.forEach(RabbitLink::close);
        try {
            Channel channel = nodes.channelNear(0);
            try {
                for (String queue : queues) {
                    channel.queueDelete(queue);
                }
            } finally {
                RabbitNodes.drop(channel.getConnection());
            }
        } catch (IOException | ShutdownSignalException failure) {
            System.err.println("could not delete the queues " + queues + ": " + failure);
        }
    }
}
