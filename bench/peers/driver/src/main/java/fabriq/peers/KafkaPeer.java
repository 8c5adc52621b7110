package fabriq.peers;

import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListTopicsOptions;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.TopicPartitionInfo;
import org.apache.kafka.common.utils.AppInfoParser;

/** Kafka, or fabriq through Kafka's clients, consumed through a share group or a classic one. */
final class KafkaPeer implements Peer {
    /** Just after a suspension, brokers still describe the cluster as it was. So it must stay whole for a while. */
    private static final int STEADY_CHECKS = 6;
    private static final long STEADY_STEP_MILLIS = 250;

    private final KafkaTarget target;
    private final boolean share;
    private final boolean ours;
    private final Admin admin;

    KafkaPeer(KafkaTarget target, boolean share) {
        this.target = target;
        this.share = share;
        ours = target.kind() == KafkaTarget.Kind.OWN_KAFKA;
        admin = Admin.create(target.client(
            Map.of("request.timeout.ms", 5000, "default.api.timeout.ms", 15000, "enable.metrics.push", false)));
    }

    @Override
    public String version() {
        return ours ? AppInfoParser.getVersion() : "unknown (client " + AppInfoParser.getVersion() + ")";
    }

    @Override
    public Map<String, Object> settings(Workload workload) {
        KafkaTuning tuning = KafkaTuning.of(workload, share);
        return Map.of("partitions", tuning.partitions(), "producers", workload.producers(),
            "consumers", tuning.consumers(), "producer", tuning.producer(), "consumer", tuning.consumer(),
            "acks", share ? "with the next fetch" : "offsets committed every " + ClassicReader.COMMIT_MILLIS + " ms");
    }

    @Override
    public boolean promisesOrder() {
        return !share;
    }

    @Override
    public void checkWhole() throws Exception {
        for (int check = 0; check < STEADY_CHECKS; check++) {
            Thread.sleep(STEADY_STEP_MILLIS);
            if (target.kind() != KafkaTarget.Kind.FABRIQ) {
                admin.describeMetadataQuorum().quorumInfo().get();
            }
            int brokers = admin.describeCluster().nodes().get().size();
            if (brokers < Children.NODES) {
                throw new IllegalStateException("only " + brokers + " brokers are up");
            }
            checkPartitions();
        }
    }

    private void checkPartitions() throws Exception {
        Set<String> names = admin.listTopics(new ListTopicsOptions().listInternal(true)).names().get();
        Set<TopicPartition> displaced = new HashSet<>();
        for (TopicDescription topic : admin.describeTopics(names).allTopicNames().get().values()) {
            for (TopicPartitionInfo info : topic.partitions()) {
                TopicPartition partition = new TopicPartition(topic.name(), info.partition());
                if (info.leader() == null || info.isr().size() < info.replicas().size()) {
                    throw new IllegalStateException(partition + " lacks a leader or a copy");
                }
                if (info.leader().id() != info.replicas().get(0).id()) {
                    displaced.add(partition);
                }
            }
        }
        // Otherwise the controller would move them back in the middle of a workload.
        if (ours && !displaced.isEmpty()) {
            admin.electLeaders(ElectionType.PREFERRED, displaced).partitions().get();
            throw new IllegalStateException(displaced + " are not on their preferred leaders");
        }
    }

    @Override
    public Flow open(Workload workload, Ledger ledger) throws Exception {
        KafkaFlow flow = new KafkaFlow(admin, workload, ledger);
        try {
            flow.connect(target, share);
            return flow;
        } catch (Exception failure) {
            flow.close();
            throw failure;
        }
    }
}
