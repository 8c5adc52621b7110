package fabriq.peers;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ShutdownSignalException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/**
 * Quorum queues with one consumer each, and a publisher for each queue or for each of the workload's clients.
 * A key belongs to one publisher, which keeps its order.
 */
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
            consumers.add(new RabbitConsumer(nodes, node, queues.get(node), tuning, ledger));
            consumers.get(node).connect();
        }
        for (int index = 0; index < tuning.publishers(workload); index++) {
            int node = index % queues.size();
            publishers.add(new RabbitPublisher(nodes, node, queues.get(node), workload, ledger));
            publishers.get(index).connect();
        }
        for (int round = 0; round < workload.probeRounds(); round++) {
            for (RabbitPublisher publisher : publishers) {
                publisher.send(Body.PROBE, 0);
            }
        }
        ledger.awaitProbes(workload.probeRounds() * publishers.size());
    }

    @Override
    public void send(long number, long sentAt) throws InterruptedException {
        long turn = workload.keys() > 0 ? number % workload.keys() : number / tuning.runLength();
        if (workload.clients() > 0 && workload.keys() == 0) {
            turn = firstIdleFrom(turn);
        }
        publisher(turn).send(number, sentAt);
    }

    private long firstIdleFrom(long first) {
        long turn = first;
        while (turn < first + publishers.size() && !publisher(turn).hasRoom()) {
            turn++;
        }
        return turn;
    }

    private RabbitPublisher publisher(long turn) {
        return publishers.get((int) (turn % publishers.size()));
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
