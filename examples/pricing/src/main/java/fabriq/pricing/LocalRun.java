package fabriq.pricing;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;
import org.apache.flink.configuration.Configuration;

/** Sets up a mini-cluster, which has no standby to remember its checkpoints, to go on from the last one. */
final class LocalRun {
    private static final Map<String, String> DEFAULTS = Map.of(
        "execution.checkpointing.interval", "10s",
        "execution.checkpointing.externalized-checkpoint-retention", "RETAIN_ON_CANCELLATION",
        // The checkpoint that a run begins with is deleted once there is a newer one.
        "execution.state-recovery.claim-mode", "CLAIM",
        "pipeline.generic-types", "false",
        // Flink's own ports take no password.
        "jobmanager.bind-host", "127.0.0.1",
        "taskmanager.bind-host", "127.0.0.1",
        "rest.bind-address", "127.0.0.1");

    private LocalRun() { }

    /** Each of the options is {@code NAME=VALUE}. */
    static Configuration configuration(Path checkpoints, List<String> options) throws IOException {
        Map<String, String> settings = new HashMap<>(DEFAULTS);
        settings.put("execution.checkpointing.dir", uri(Files.createDirectories(checkpoints)));
        latest(checkpoints).ifPresent(checkpoint -> {
            System.err.println("pricing: going on from " + checkpoint);
            settings.put("execution.state-recovery.path", uri(checkpoint));
        });
        options.stream().map(option -> option.split("=", 2)).forEach(pair -> settings.put(pair[0], pair[1]));
        return Configuration.fromMap(settings);
    }

    /** A checkpoint is complete once it has JOB/chk-NUMBER/_metadata. The numbers rise from run to run. */
    private static Optional<Path> latest(Path checkpoints) throws IOException {
        try (Stream<Path> files = Files.walk(checkpoints, 3)) {
            return files.filter(file -> file.endsWith("_metadata")).map(Path::getParent)
                .max(Comparator.comparingLong(LocalRun::number));
        }
    }

    private static long number(Path checkpoint) {
        return Long.parseLong(checkpoint.getFileName().toString().substring("chk-".length()));
    }

    /** Flink does its own escaping. */
    private static String uri(Path path) {
        return "file://" + path.toAbsolutePath();
    }
}
