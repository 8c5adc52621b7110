package fabriq.peers;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ShutdownSignalException;
import java.io.IOException;
import java.nio.ByteBuffer;

/**
 * A queue's only consumer, which acks many deliveries at a time.
 *
 * <p>AMQP does not answer an ack. So the last one is followed by a call on the same channel, whose answer shows that
 * the node has taken it, though not that the queue has replicated it.
 */
final class RabbitConsumer extends RabbitLink {
    private final RabbitTuning tuning;
    private Channel channel;
    private String subscription;
    private boolean paused;
    private long lastTag;
    private int unacked;

    RabbitConsumer(RabbitNodes nodes, int home, String queue, RabbitTuning tuning, Ledger ledger) {
        super(nodes, home, queue, ledger);
        this.tuning = tuning;
    }

    @Override
    synchronized void attach(Channel fresh) throws IOException {
        ledger.acksLost(unacked);
        unacked = 0;
        channel = fresh;
        fresh.basicQos(tuning.prefetch());
        if (!paused) {
            resume();
        }
    }

    synchronized void pause() throws IOException {
        paused = true;
        channel.basicCancel(subscription);
    }

    synchronized void resume() throws IOException {
        paused = false;
        Channel source = channel;
        subscription = source.basicConsume(queue, false,
            (tag, delivery) -> deliver(source, delivery.getEnvelope().getDeliveryTag(), delivery.getBody()),
            tag -> RabbitNodes.drop(source.getConnection()));
    }

    private synchronized void deliver(Channel source, long tag, byte[] bytes) {
        if (source != channel) {
            return;
        }
        ByteBuffer body = ByteBuffer.wrap(bytes);
        ledger.delivered(body, System.nanoTime());
        lastTag = tag;
        if (++unacked >= tuning.ackEvery() || Body.number(body) == Body.PROBE) {
            ack(false);
        }
    }

    synchronized void flushAcks() {
        ack(true);
    }

    private void ack(boolean last) {
        try {
            if (unacked > 0) {
                channel.basicAck(lastTag, true);
            }
            if (last) {
                channel.basicQos(tuning.prefetch());
            }
            ledger.acked(unacked);
        } catch (IOException | ShutdownSignalException failure) {
            ledger.acksLost(unacked);
        }
        unacked = 0;
    }
}
