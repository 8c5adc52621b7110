package fabriq.pricing;

import com.google.gson.Gson;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.producer.ProducerRecord;

/** What is published for a cell and minute. */
public record Price(String cell, String minute, int supply, int demand, double multiplier) {
    private static final long TENTHS_MIN = 10;
    private static final long TENTHS_MAX = 30;
    private static final Gson JSON = new Gson();

    static Price of(String cell, Instant minute, int supply, int demand) {
        long tenths = Math.round(10.0 * demand / Math.max(supply, 1));
        double multiplier = Math.max(TENTHS_MIN, Math.min(tenths, TENTHS_MAX)) / 10.0;
        return new Price(cell, minute.toString(), supply, demand, multiplier);
    }

    ProducerRecord<byte[], byte[]> toRecord() {
        byte[] key = cell.getBytes(StandardCharsets.UTF_8);
        return new ProducerRecord<>(Pricing.PRICES, key, JSON.toJson(this).getBytes(StandardCharsets.UTF_8));
    }

    static final class OfWindow implements WindowFunction<Tally, Price, String, TimeWindow> {
        private static final long serialVersionUID = 1;

        @Override
        public void apply(String cell, TimeWindow window, Iterable<Tally> tallies, Collector<Price> out) {
            Instant minute = Instant.ofEpochMilli(window.getStart());
            tallies.forEach(tally -> out.collect(of(cell, minute, tally.drivers().size(), tally.requests().size())));
        }
    }
}
