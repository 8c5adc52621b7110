package fabriq.peers;

import java.io.IOException;
import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;

/**
 * The servers that Kafka's clients connect to.
 *
 * @param access what every client needs to get in. It may hold a password, so it is never reported
 */
record KafkaTarget(Kind kind, Map<String, Object> access) {
    enum Kind { OWN_KAFKA, OTHER_KAFKA, FABRIQ }

    /** Names a file of further client properties, for servers that the driver did not start. */
    private static final String PROPERTIES_VARIABLE = "FABRIQ_BENCH_KAFKA_PROPERTIES";

    static KafkaTarget own(String servers) {
        return new KafkaTarget(Kind.OWN_KAFKA, Map.of("bootstrap.servers", servers));
    }

    static KafkaTarget running(Kind kind, String servers) throws IOException {
        Map<String, Object> access = new HashMap<>();
        String file = System.getenv(PROPERTIES_VARIABLE);
        if (file != null) {
            Properties properties = new Properties();
            try (Reader reader = Files.newBufferedReader(Path.of(file))) {
                properties.load(reader);
            } catch (IOException failure) {
                throw new IOException("cannot read the file that " + PROPERTIES_VARIABLE + " names", failure);
            }
            properties.forEach((name, value) -> access.put((String) name, value));
        }
        access.put("bootstrap.servers", servers);
        return new KafkaTarget(kind, access);
    }

    /** The tuning has the last word, so that the settings which are reported are those that held. */
    Map<String, Object> client(Map<String, Object> tuning) {
        Map<String, Object> settings = new HashMap<>(access);
        settings.putAll(tuning);
        return settings;
    }

    /** Kafka must be told to take the largest batches. fabriq's limit is not a setting. */
    Map<String, String> topicSettings() {
        return kind == Kind.FABRIQ ? Map.of("min.insync.replicas", "2")
            : Map.of("min.insync.replicas", "2", "max.message.bytes", "4194304");
    }
}
