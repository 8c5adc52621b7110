package fabriq.peers;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** A topic's producers: one that batches, or one for each of the workload's clients, with one message in flight. */
final class KafkaWriters {
    private final String topic;
    private final Workload workload;
    private final Ledger ledger;
    private final Body body;
    private final ByteBuffer key = ByteBuffer.allocate(Integer.BYTES);
    private final List<Writer> writers = new ArrayList<>();
    private final Queue<Writer> idle = new ConcurrentLinkedQueue<>();

    KafkaWriters(String topic, Workload workload, Ledger ledger) {
        this.topic = topic;
        this.workload = workload;
        this.ledger = ledger;
        body = new Body(workload.bodyBytes());
    }

    void connect(KafkaTarget target, KafkaTuning tuning) {
        Map<String, Object> settings = target.client(tuning.producer());
        // Clients are spread evenly and keep to their partitions, unless keys choose them.
        boolean pinned = workload.clients() > 0 && workload.keys() == 0;
        for (int index = 0; index < workload.producers(); index++) {
            writers.add(new Writer(settings, pinned ? index % tuning.partitions() : null));
        }
        idle.addAll(writers);
    }

    /** Sends a probe from every producer to each partition that it will use, and returns how many that made. */
    int probe(int partitions) {
        int sent = 0;
        for (Writer writer : writers) {
            for (int partition = 0; partition < partitions; partition++) {
                if (writer.partition == null || writer.partition == partition) {
                    writer.producer.send(new ProducerRecord<>(topic, partition, null, body.fill(Body.PROBE, 0)));
                    sent++;
                }
            }
        }
        writers.forEach(writer -> writer.producer.flush());
        return sent;
    }

    /** The ledger admits no more unconfirmed messages than there are clients, so one of them is idle. */
    void send(long number, long sentAt) {
        Writer writer = workload.clients() > 0 ? idle.remove() : writers.get(0);
        byte[] keyBytes = workload.keys() == 0 ? null : key.putInt(0, (int) (number % workload.keys())).array();
        writer.producer.send(
            new ProducerRecord<>(topic, writer.partition, keyBytes, body.fill(number, sentAt)), writer);
    }

    void close() {
        writers.forEach(writer -> writer.producer.close(Duration.ZERO));
    }

    private final class Writer implements Callback {
        private final KafkaProducer<byte[], byte[]> producer;
        /** Null leaves the choice to the producer. */
        private final Integer partition;

        Writer(Map<String, Object> settings, Integer partition) {
            producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
            this.partition = partition;
        }

        @Override
        public void onCompletion(RecordMetadata metadata, Exception failure) {
            if (failure != null) {
                ledger.fail(failure);
                return;
            }
            if (workload.clients() > 0) {
                idle.add(this);
            }
            ledger.confirmed(1);
        }
    }
}
