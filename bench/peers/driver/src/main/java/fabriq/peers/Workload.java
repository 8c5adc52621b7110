package fabriq.peers;

import java.util.Map;

/**
 * One request: send for {@code seconds}, then drain. Zero turns off each of the counts.
 *
 * @param clients so many producers, each with its own connections and one message awaiting its confirm
 * @param rate messages a second; latency then counts from when a message was due
 * @param keys message i has the key i % keys
 * @param backlog nothing is consumed until sending has ended, which a full window also brings about
 * @param pause seconds between filling and draining a backlog
 * @param window how many messages may be sent and not yet received
 * @param kill the broker to kill meanwhile, or null
 */
record Workload(double seconds, int bodyBytes, int clients, double rate, int keys, boolean backlog, double pause,
        long window, Kill kill) {
    /** A process, and the seconds after the first send at which it is killed. */
    record Kill(long pid, double after) { }

    static final int BODY_BYTES_MAX = 512 * 1024;
    static final int HEAVY_RATE = 50_000;
    static final Workload BATCHED = new Workload(1, 200, 0, 0, 0, false, 0, 0, null);

    /** One of each kind that clients are tuned for. */
    static final Map<String, Workload> KINDS = Map.of(
        "batched", BATCHED,
        "unbatched", new Workload(1, 50, 64, 0, 0, false, 0, 0, null),
        "large", new Workload(1, BODY_BYTES_MAX, 0, 0, 0, false, 0, 0, null),
        "latency", new Workload(1, 200, 0, 1000, 0, false, 0, 0, null),
        "heavy", new Workload(1, 200, 0, HEAVY_RATE, 0, false, 0, 0, null));

    private static final int CLIENT_PROBES = 10;

    Workload {
        if (bodyBytes < Body.HEADER_BYTES || bodyBytes > BODY_BYTES_MAX) {
            throw new IllegalArgumentException("body_bytes must be " + Body.HEADER_BYTES + " to " + BODY_BYTES_MAX);
        }
        if (seconds <= 0 || clients < 0 || rate < 0 || keys < 0 || window < 0) {
            throw new IllegalArgumentException("seconds must be positive, and no count negative");
        }
    }

    int producers() {
        return Math.max(1, clients);
    }

    /** How many probes each producer sends to each of its queues before the clock starts. */
    int probeRounds() {
        return clients > 0 ? CLIENT_PROBES : 1;
    }

    boolean paced() {
        return rate > 0;
    }

    boolean large() {
        return bodyBytes >= 32 * 1024;
    }
}
