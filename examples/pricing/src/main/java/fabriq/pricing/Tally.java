package fabriq.pricing;

import java.util.HashSet;
import java.util.Set;
import org.apache.flink.api.common.functions.AggregateFunction;

/** Who was in a cell in a minute. Neither the order of events nor a repeat of one changes the size of a set. */
public record Tally(Set<String> drivers, Set<String> requests) {
    /** Each count stops here, which bounds the state of a window. */
    private static final int COUNT_MAX = 1500;

    private static void include(Set<String> ids, String id) {
        if (ids.size() < COUNT_MAX) {
            ids.add(id);
        }
    }

    static final class Count implements AggregateFunction<Sighting, Tally, Tally> {
        private static final long serialVersionUID = 1;

        @Override
        public Tally createAccumulator() {
            return new Tally(new HashSet<>(), new HashSet<>());
        }

        @Override
        public Tally add(Sighting sighting, Tally tally) {
            include(sighting.driver() ? tally.drivers : tally.requests, sighting.id());
            return tally;
        }

        @Override
        public Tally merge(Tally tally, Tally other) {
            other.drivers.forEach(id -> include(tally.drivers, id));
            other.requests.forEach(id -> include(tally.requests, id));
            return tally;
        }

        @Override
        public Tally getResult(Tally tally) {
            return tally;
        }
    }
}
