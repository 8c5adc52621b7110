package fabriq.peers;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.DeleteTopicsOptions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.GroupIdNotFoundException;

/** A topic, a group of the same name, and their producers and consumers. */
final class KafkaFlow implements Peer.Flow {
    private static final int DELETE_TIMEOUT_MILLIS = 3000;

    private final String name = "fabriq-bench-" + UUID.randomUUID();
    private final Admin admin;
    private final Workload workload;
    private final Ledger ledger;
    private final KafkaWriters writers;
    private final List<KafkaReader> readers = new ArrayList<>();

    KafkaFlow(Admin admin, Workload workload, Ledger ledger) {
        this.admin = admin;
        this.workload = workload;
        this.ledger = ledger;
        writers = new KafkaWriters(name, workload, ledger);
    }

    void connect(KafkaTarget target, boolean share) throws Exception {
        KafkaTuning tuning = KafkaTuning.of(workload, share);
        if (share) {
            ConfigEntry earliest = new ConfigEntry("share.auto.offset.reset", "earliest");
            admin.incrementalAlterConfigs(Map.of(new ConfigResource(ConfigResource.Type.GROUP, name),
                List.of(new AlterConfigOp(earliest, AlterConfigOp.OpType.SET)))).all().get();
        }
        admin.createTopics(List.of(new NewTopic(name, tuning.partitions(), (short) Children.NODES)
            .configs(target.topicSettings()))).all().get();
        writers.connect(target, tuning);

        Map<String, Object> consuming = target.client(tuning.consumer());
        consuming.put("group.id", name);
        for (int index = 0; index < tuning.consumers(); index++) {
            readers.add(share ? new ShareReader(name, consuming, ledger) : new ClassicReader(name, consuming, ledger));
            readers.get(index).start();
        }
        awaitAssignments(share);

        int probes = 0;
        for (int round = 0; round < workload.probeRounds(); round++) {
            probes += writers.probe(tuning.partitions());
        }
        ledger.awaitProbes(probes);
    }

    /** Probes alone would not show this, as the first consumer to join can take them all. */
    private void awaitAssignments(boolean share) throws Exception {
        Patience.until("every consumer to be given a partition", () -> {
            ledger.check();
            try {
                return assignedMembers(share) == readers.size();
            } catch (ExecutionException failure) {
                if (failure.getCause() instanceof GroupIdNotFoundException) {
                    return false;
                }
                throw failure;
            }
        });
    }

    private long assignedMembers(boolean share) throws ExecutionException, InterruptedException {
        if (share) {
            return admin.describeShareGroups(List.of(name)).all().get().get(name).members().stream()
                .filter(member -> !member.assignment().topicPartitions().isEmpty()).count();
        }
        return admin.describeConsumerGroups(List.of(name)).all().get().get(name).members().stream()
            .filter(member -> !member.assignment().topicPartitions().isEmpty()).count();
    }

    @Override
    public void send(long number, long sentAt) {
        writers.send(number, sentAt);
    }

    @Override
    public void pause() throws Exception {
        for (KafkaReader reader : readers) {
            reader.pause();
        }
    }

    @Override
    public void resume() {
        readers.forEach(KafkaReader::resume);
    }

    @Override
    public void flushAcks() {
        readers.forEach(KafkaReader::flushAcks);
    }

    @Override
    public void close() throws InterruptedException {
        writers.close();
        readers.forEach(KafkaReader::stop);
        for (KafkaReader reader : readers) {
            reader.awaitStop();
        }
        try {
            admin.deleteTopics(List.of(name), new DeleteTopicsOptions().timeoutMs(DELETE_TIMEOUT_MILLIS)).all().get();
        } catch (ExecutionException failure) {
            System.err.println("could not delete the topic " + name + ": " + failure.getCause());
        }
    }
}
