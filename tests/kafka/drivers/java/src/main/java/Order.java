import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A line of the input. Each action uses some of the members. */
final class Order {
    record Entry(String key, String value, List<List<String>> headers, Long time, Integer partition, Long offset) { }

    int id;
    String action;
    String servers;
    String mechanism;
    String user;
    String password;
    String ca;
    int timeoutMs;

    String topic;
    List<Entry> records;
    String compression;
    int acks;
    String transactionalId;
    int partition;
    long offset;
    int count;
    long time;
    String group;
    boolean cooperative;
    String instance;
    int sessionMs;
    int partitions;
    short copies;
    Map<String, String> configs;

    Map<String, Object> connection() {
        Map<String, Object> settings = new HashMap<>();
        settings.put("bootstrap.servers", servers);
        settings.put("request.timeout.ms", timeoutMs);
        if (mechanism != null) {
            String module = mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
            settings.put("security.protocol", ca == null ? "SASL_PLAINTEXT" : "SASL_SSL");
            settings.put("sasl.mechanism", mechanism);
            settings.put("sasl.jaas.config", "org.apache.kafka.common.security.%s required username='%s' password='%s';"
                .formatted(module, user, password));
        }
        if (ca != null) {
            settings.put("ssl.truststore.type", "PEM");
            settings.put("ssl.truststore.location", ca);
        }
        return settings;
    }
}
