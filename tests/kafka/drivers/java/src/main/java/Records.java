import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetOutOfRangeException;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The actions that produce and consume. */
final class Records {
    private static final Duration POLL = Duration.ofMillis(100);

    private Records() { }

    static Object produce(Order order) throws Exception {
        Map<String, Object> settings = order.connection();
        settings.put("compression.type", order.compression);
        settings.put("acks", String.valueOf(order.acks));
        if (order.transactionalId != null) {
            settings.put("transactional.id", order.transactionalId);
        }
        settings.put("max.request.size", 8 << 20);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            if (order.transactionalId != null) {
                producer.initTransactions();
                return List.of();
            }
            List<Future<RecordMetadata>> sent = new ArrayList<>();
            for (Order.Entry entry : order.records) {
                var record = new ProducerRecord<>(
                    order.topic, entry.partition(), entry.time(), entry.key(), entry.value());
                for (List<String> header : entry.headers()) {
                    record.headers().add(header.get(0), header.get(1).getBytes(StandardCharsets.UTF_8));
                }
                sent.add(producer.send(record));
            }
            List<Object> places = new ArrayList<>();
            for (Future<RecordMetadata> each : sent) {
                places.add(List.of(each.get().partition(), each.get().offset()));
            }
            return places;
        }
    }

    static Object stream(Order order) throws Exception {
        List<Future<RecordMetadata>> sent = new ArrayList<>();
        try (var producer = new KafkaProducer<>(order.connection(), new StringSerializer(), new StringSerializer())) {
            for (int round = 0; Driver.goesOn(order); round++) {
                for (int each = 0; each < order.count; each++) {
                    String value = String.valueOf(sent.size());
                    sent.add(producer.send(new ProducerRecord<>(order.topic, "k" + round % 8, value), (at, failure) -> {
                        if (failure == null) {
                            Driver.tell(order, "confirmed", List.of(at.partition(), at.offset(), value));
                        }
                    }));
                }
                Thread.sleep(order.time);
            }
        }
        for (Future<RecordMetadata> each : sent) {
            each.get();
        }
        return sent.size();
    }

    static Object read(Order order) {
        try (var consumer = consumer(order, Map.of("auto.offset.reset", "none"))) {
            TopicPartition partition = new TopicPartition(order.topic, order.partition);
            consumer.assign(List.of(partition));
            consumer.seek(partition, order.offset);
            List<Order.Entry> entries = new ArrayList<>();
            while (entries.size() < order.count && Driver.goesOn(order)) {
                consumer.poll(POLL).forEach(record -> entries.add(entry(record)));
            }
            return entries.subList(0, order.count);
        } catch (OffsetOutOfRangeException failure) {
            throw Errors.OFFSET_OUT_OF_RANGE.exception(failure.getMessage());
        }
    }

    static Object member(Order order) {
        Map<String, Object> settings = order.connection();
        settings.putAll(Map.of("group.id", order.group, "auto.offset.reset", "earliest", "enable.auto.commit", false,
            "session.timeout.ms", order.sessionMs, "max.poll.interval.ms", order.sessionMs,
            "heartbeat.interval.ms", 200));
        settings.put("group.instance.id", order.instance);
        if (order.cooperative) {
            settings.put("partition.assignment.strategy", List.of(CooperativeStickyAssignor.class));
        }
        try (var consumer = consumer(order, settings)) {
            consumer.subscribe(List.of(order.topic), new ConsumerRebalanceListener() {
                @Override
                public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
                    Driver.tell(order, "assigned", partitions.stream().map(TopicPartition::partition).toList());
                }

                @Override
                public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                    Driver.tell(order, "revoked", partitions.stream().map(TopicPartition::partition).toList());
                }
            });
            boolean isCommitted = true;
            while (Driver.goesOn(order)) {
                for (ConsumerRecord<String, String> record : consumer.poll(POLL)) {
                    Driver.tell(order, "record", entry(record));
                    isCommitted = false;
                }
                isCommitted = isCommitted || commit(order, consumer);
            }
        }
        return null;
    }

    private static boolean commit(Order order, KafkaConsumer<String, String> consumer) {
        try {
            consumer.commitSync(Duration.ofMillis(order.timeoutMs));
            return true;
        } catch (CommitFailedException | RebalanceInProgressException | RetriableException failure) {
            Driver.tell(order, "warning", failure.toString());
            return false;
        }
    }

    private static KafkaConsumer<String, String> consumer(Order order, Map<String, Object> own) {
        Map<String, Object> settings = order.connection();
        settings.put("fetch.max.wait.ms", 100);
        settings.putAll(own);
        return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    }

    private static Order.Entry entry(ConsumerRecord<String, String> record) {
        List<List<String>> headers = new ArrayList<>();
        for (Header header : record.headers()) {
            headers.add(Arrays.asList(header.key(), new String(header.value(), StandardCharsets.UTF_8)));
        }
        return new Order.Entry(
            record.key(), record.value(), headers, record.timestamp(), record.partition(), record.offset());
    }
}
