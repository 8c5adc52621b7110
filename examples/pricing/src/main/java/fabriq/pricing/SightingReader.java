package fabriq.pricing;

import com.google.gson.Gson;
import com.google.gson.JsonParseException;
import java.nio.charset.StandardCharsets;
import java.time.DateTimeException;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Reads events. It skips a bad one, which would otherwise fail the job again at every restart. */
final class SightingReader implements KafkaRecordDeserializationSchema<Sighting> {
    /** From the start of an event's minute to its record's time. */
    static final Duration LATE_MAX = Duration.ofHours(24);
    /** An event from the far future would close every window before it. */
    private static final Duration EARLY_MAX = Duration.ofMinutes(1);

    private static final long serialVersionUID = 1;
    private static final Logger LOG = LoggerFactory.getLogger(SightingReader.class);
    private static final Gson JSON = new Gson();

    private record Event(String id, Double lon, Double lat, String time) { }

    @Override
    public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<Sighting> out) {
        Sighting sighting;
        try {
            sighting = read(record);
        } catch (JsonParseException | DateTimeException | IllegalArgumentException fault) {
            LOG.warn("skipped {}-{} at {}: {}", record.topic(), record.partition(), record.offset(), fault.toString());
            return;
        }
        out.collect(sighting);
    }

    private static Sighting read(ConsumerRecord<byte[], byte[]> record) {
        String body = record.value() == null ? "" : new String(record.value(), StandardCharsets.UTF_8);
        Event event = JSON.fromJson(body, Event.class);
        if (event == null || event.id == null || event.lon == null || event.lat == null || event.time == null) {
            throw new IllegalArgumentException("an event needs id, lon, lat and time");
        }
        Instant time = Instant.parse(event.time);
        Instant recorded = Instant.ofEpochMilli(record.timestamp());
        if (time.isAfter(recorded.plus(EARLY_MAX))
                || time.truncatedTo(ChronoUnit.MINUTES).isBefore(recorded.minus(LATE_MAX))) {
            throw new IllegalArgumentException(time + " is too far from the record's time, " + recorded);
        }
        boolean driver = record.topic().equals(Pricing.DRIVERS);
        return new Sighting(Geohash.cell(event.lon, event.lat), time.toEpochMilli(), driver, event.id);
    }

    @Override
    public TypeInformation<Sighting> getProducedType() {
        return TypeInformation.of(Sighting.class);
    }
}
