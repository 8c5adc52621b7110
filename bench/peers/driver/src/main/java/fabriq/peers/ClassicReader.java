package fabriq.peers;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CloseOptions;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** A member of a classic group. It commits offsets now and then, without waiting; a failed commit is made again. */
final class ClassicReader extends KafkaReader {
    static final long COMMIT_MILLIS = 100;

    private final KafkaConsumer<ByteBuffer, ByteBuffer> consumer;
    private volatile boolean flushing;
    private boolean committing;
    private long uncommitted;
    private long committedAt = System.nanoTime();

    ClassicReader(String topic, Map<String, Object> settings, Ledger ledger) {
        super(ledger);
        consumer = new KafkaConsumer<>(settings, new ByteBufferDeserializer(), new ByteBufferDeserializer());
        consumer.subscribe(List.of(topic));
    }

    @Override
    void step() {
        // The poll runs the callbacks of commits, which change `uncommitted`, so that is read only after it.
        long delivered = deliver(consumer.poll(POLL));
        uncommitted += delivered;
        boolean due = flushing || System.nanoTime() - committedAt >= COMMIT_MILLIS * 1_000_000;
        if (due && uncommitted > 0 && !committing) {
            commit(uncommitted);
        }
    }

    private void commit(long count) {
        committing = true;
        committedAt = System.nanoTime();
        consumer.commitAsync((offsets, failure) -> {
            committing = false;
            if (failure == null) {
                uncommitted -= count;
                ledger.acked(count);
            }
        });
    }

    @Override
    void flushAcks() {
        flushing = true;
    }

    @Override
    void closeConsumer() {
        consumer.close(CloseOptions.timeout(CLOSE));
    }
}
