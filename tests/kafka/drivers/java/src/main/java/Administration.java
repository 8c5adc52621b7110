import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.GroupListing;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** The actions of the admin client. */
final class Administration {
    private Administration() { }

    static Object carryOut(Order order) throws Exception {
        try (Admin admin = Admin.create(order.connection())) {
            return order.group == null ? onTopic(order, admin) : onGroup(order, admin);
        }
    }

    private static Object onTopic(Order order, Admin admin) throws Exception {
        String topic = order.topic == null ? "" : order.topic;
        TopicPartition partition = new TopicPartition(topic, order.partition);
        ConfigResource resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        return switch (order.action) {
            case "list_topics" -> admin.listTopics().names().get();
            case "list_groups" -> admin.listGroups().all().get().stream().map(GroupListing::groupId).toList();
            case "create_topic" -> admin.createTopics(
                List.of(new NewTopic(topic, order.partitions, order.copies).configs(order.configs))).all().get();
            case "describe_topic" -> admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic)
                .partitions().stream().map(each -> each.replicas().size()).toList();
            case "describe_configs" -> {
                Map<String, String> configs = new TreeMap<>();
                admin.describeConfigs(List.of(resource)).all().get().get(resource).entries()
                    .forEach(entry -> configs.put(entry.name(), entry.value()));
                yield configs;
            }
            case "alter_configs" -> admin.incrementalAlterConfigs(Map.of(resource, order.configs.entrySet().stream()
                .map(each -> new AlterConfigOp(new ConfigEntry(each.getKey(), each.getValue()),
                    AlterConfigOp.OpType.SET)).toList())).all().get();
            case "add_partitions" -> admin.createPartitions(
                Map.of(topic, NewPartitions.increaseTo(order.partitions))).all().get();
            case "delete_records" -> admin.deleteRecords(
                Map.of(partition, RecordsToDelete.beforeOffset(order.offset))).all().get();
            case "delete_topic" -> admin.deleteTopics(List.of(topic)).all().get();
            case "offset_at" -> admin.listOffsets(Map.of(partition, order.time == -2 ? OffsetSpec.earliest()
                : order.time == -1 ? OffsetSpec.latest() : OffsetSpec.forTimestamp(order.time)))
                .all().get().get(partition).offset();
            default -> throw new IllegalArgumentException(order.action);
        };
    }

    private static Object onGroup(Order order, Admin admin) throws Exception {
        List<String> groups = List.of(order.group);
        return switch (order.action) {
            case "describe_group" -> {
                var group = admin.describeConsumerGroups(groups).all().get().get(order.group);
                yield Map.of("state", group.groupState().toString(), "members", group.members().stream()
                    .map(each -> each.assignment().topicPartitions().stream().map(TopicPartition::partition).toList())
                    .toList());
            }
            case "group_offsets" -> admin.listConsumerGroupOffsets(order.group).partitionsToOffsetAndMetadata().get()
                .entrySet().stream().filter(each -> each.getValue() != null)
                .map(each -> List.of(each.getKey().partition(), each.getValue().offset())).toList();
            case "delete_group" -> admin.deleteConsumerGroups(groups).all().get();
            default -> throw new IllegalArgumentException(order.action);
        };
    }
}
