package fabriq.peers;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** A member of a share group. Acks ride on the next fetch, the cheapest way, and count when the broker has answered. */
final class ShareReader extends KafkaReader {
    private final KafkaShareConsumer<ByteBuffer, ByteBuffer> consumer;

    ShareReader(String topic, Map<String, Object> settings, Ledger ledger) {
        super(ledger);
        consumer = new KafkaShareConsumer<>(settings, new ByteBufferDeserializer(), new ByteBufferDeserializer());
        consumer.setAcknowledgementCommitCallback((offsets, failure) -> {
            long count = offsets.values().stream().mapToLong(Set::size).sum();
            if (failure == null) {
                ledger.acked(count);
            } else {
                ledger.acksLost(count);
            }
        });
        consumer.subscribe(List.of(topic));
    }

    @Override
    void step() {
        deliver(consumer.poll(POLL));
    }

    @Override
    void flushAcks() {
        // None is held back: the next poll sends them.
    }

    @Override
    void closeConsumer() {
        consumer.close(CLOSE);
    }
}
