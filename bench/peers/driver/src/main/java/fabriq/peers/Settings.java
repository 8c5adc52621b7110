package fabriq.peers;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.TreeMap;

/** Settings as {@code key=value} lines, the form that both Kafka and RabbitMQ read. */
final class Settings {
    private Settings() { }

    /** Skips comments. A later line overrides an earlier one. */
    static Map<String, Object> parse(String text) {
        Map<String, Object> settings = new TreeMap<>();
        text.lines().filter(line -> !line.startsWith("#")).map(line -> line.split("=", 2))
            .forEach(pair -> settings.put(pair[0], pair[1]));
        return settings;
    }

    static Path write(Path file, Map<String, Object> settings) throws IOException {
        return Files.write(file, settings.entrySet().stream().map(it -> it.getKey() + "=" + it.getValue()).toList());
    }
}
