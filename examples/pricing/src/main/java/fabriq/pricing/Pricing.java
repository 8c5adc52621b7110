package fabriq.pricing;

import java.io.IOException;
import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;

/** A price for each geohash-6 cell and minute, from the drivers and requests there. docs/pricing.md has the rules. */
public final class Pricing {
    static final String DRIVERS = "pricing.drivers";
    static final String REQUESTS = "pricing.requests";
    static final String PRICES = "pricing.prices";

    /** A minute is priced when every partition has gone this far past its end. */
    private static final Duration DISORDER = Duration.ofSeconds(5);
    /** A partition that has been silent for this long is not waited for. */
    private static final Duration SILENCE = Duration.ofSeconds(30);
    /** Longer than events are admitted for, so that their stored times decide what is too late, and no watermark. */
    private static final Duration WINDOWS_KEPT = SightingReader.LATE_MAX.plusHours(1);

    private Pricing() { }

    public static void main(String[] args) throws Exception {
        List<String> options = List.of(args).subList(Math.min(2, args.length), args.length);
        if (args.length < 2 || !options.stream().allMatch(option -> option.contains("="))) {
            System.err.println("usage: run KAFKA_PROPERTIES CHECKPOINT_DIRECTORY [FLINK_OPTION=VALUE...]");
            System.exit(2);
        }
        Properties kafka = load(Path.of(args[0]));
        StreamExecutionEnvironment flink =
            StreamExecutionEnvironment.getExecutionEnvironment(LocalRun.configuration(Path.of(args[1]), options));

        WatermarkStrategy<Sighting> eventTime = WatermarkStrategy.<Sighting>forBoundedOutOfOrderness(DISORDER)
            .withTimestampAssigner((sighting, storedAt) -> sighting.time())
            .withIdleness(SILENCE);
        flink.fromSource(sightings(kafka), eventTime, "sightings").uid("sightings")
            .keyBy(Sighting::cell)
            .window(TumblingEventTimeWindows.of(Duration.ofMinutes(1)))
            .allowedLateness(WINDOWS_KEPT)
            .aggregate(new Tally.Count(), new Price.OfWindow()).uid("tallies")
            .sinkTo(prices(kafka)).uid("prices");
        flink.execute("pricing");
    }

    private static KafkaSource<Sighting> sightings(Properties kafka) {
        return KafkaSource.<Sighting>builder()
            .setProperties(kafka)
            .setTopics(DRIVERS, REQUESTS)
            // The checkpoints hold the offsets. The group's copy of them shows how far behind the job is.
            .setGroupId("pricing")
            .setStartingOffsets(OffsetsInitializer.earliest())
            .setDeserializer(new SightingReader())
            .build();
    }

    private static KafkaSink<Price> prices(Properties kafka) {
        return KafkaSink.<Price>builder()
            .setKafkaProducerConfig(kafka)
            // EXACTLY_ONCE needs transactions, which fabriq refuses. The default, NONE, can lose prices.
            .setDeliveryGuarantee(DeliveryGuarantee.AT_LEAST_ONCE)
            .setRecordSerializer((price, context, windowEnd) -> price.toRecord())
            .build();
    }

    private static Properties load(Path file) throws IOException {
        Properties properties = new Properties();
        try (Reader reader = Files.newBufferedReader(file)) {
            properties.load(reader);
        }
        return properties;
    }
}
