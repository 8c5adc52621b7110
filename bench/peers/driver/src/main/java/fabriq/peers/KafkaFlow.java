package fabriq.peers;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.DeleteTopicsOptions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** A topic, a group of the same name, one producer and one consumer. */
final class KafkaFlow implements Peer.Flow {
    private static final int DELETE_TIMEOUT_MILLIS = 3000;

    private final String name = "fabriq-bench-" + UUID.randomUUID();
    private final Admin admin;
    private final Workload workload;
    private final Ledger ledger;
    private final Body body;
    private final ByteBuffer key = ByteBuffer.allocate(Integer.BYTES);
    private final Callback onConfirm;
    private KafkaProducer<byte[], byte[]> producer;
    private KafkaReader reader;

    KafkaFlow(Admin admin, Workload workload, Ledger ledger) {
        this.admin = admin;
        this.workload = workload;
        this.ledger = ledger;
        body = new Body(workload.bodyBytes());
        onConfirm = (metadata, failure) -> {
            if (failure == null) {
                ledger.confirmed(1);
            } else {
                ledger.fail(failure);
            }
        };
    }

    void connect(String servers, boolean share) throws Exception {
        KafkaTuning tuning = KafkaTuning.of(workload, share);
        if (share) {
            ConfigEntry earliest = new ConfigEntry("share.auto.offset.reset", "earliest");
            admin.incrementalAlterConfigs(Map.of(new ConfigResource(ConfigResource.Type.GROUP, name),
                List.of(new AlterConfigOp(earliest, AlterConfigOp.OpType.SET)))).all().get();
        }
        admin.createTopics(List.of(new NewTopic(name, tuning.partitions(), (short) Children.NODES)
            .configs(Map.of("min.insync.replicas", "2", "max.message.bytes", "4194304")))).all().get();

        Map<String, Object> producing = new HashMap<>(tuning.producer());
        producing.put("bootstrap.servers", servers);
        producer = new KafkaProducer<>(producing, new ByteArraySerializer(), new ByteArraySerializer());
        producer.partitionsFor(name);

        Map<String, Object> consuming = new HashMap<>(tuning.consumer());
        consuming.put("bootstrap.servers", servers);
        consuming.put("group.id", name);
        reader = share ? new ShareReader(name, consuming, ledger) : new ClassicReader(name, consuming, ledger);
        reader.start();

        for (int partition = 0; partition < tuning.partitions(); partition++) {
            producer.send(new ProducerRecord<>(name, partition, null, body.fill(Body.PROBE, 0)));
        }
        producer.flush();
        ledger.awaitProbes(tuning.partitions());
    }

    @Override
    public void send(long number, long sentAt) {
        byte[] keyBytes = workload.keys() == 0 ? null : key.putInt(0, (int) (number % workload.keys())).array();
        producer.send(new ProducerRecord<>(name, keyBytes, body.fill(number, sentAt)), onConfirm);
    }

    @Override
    public void pause() throws Exception {
        reader.pause();
    }

    @Override
    public void resume() {
        reader.resume();
    }

    @Override
    public void flushAcks() {
        reader.flushAcks();
    }

    @Override
    public void close() throws InterruptedException {
        if (producer != null) {
            producer.close(Duration.ZERO);
        }
        if (reader != null) {
            reader.stop();
        }
        try {
            admin.deleteTopics(List.of(name), new DeleteTopicsOptions().timeoutMs(DELETE_TIMEOUT_MILLIS)).all().get();
        } catch (ExecutionException failure) {
            System.err.println("could not delete the topic " + name + ": " + failure.getCause());
        }
    }
}
