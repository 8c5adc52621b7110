package fabriq.peers;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.BitSet;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import org.HdrHistogram.Histogram;

/** What became of each message of one workload. One thread sends; any thread may report the rest. */
final class Ledger {
    /** {@code ordered} is true if there were keys, the peer promises their order, and first deliveries kept it. */
    record Result(long messages, double seconds, double p50Ms, double p99Ms, double p999Ms, long repeated,
            boolean ordered, int[] timeline) { }

    private static final long TIMELINE_STEP_NANOS = 100_000_000;

    private final Workload workload;
    private final AtomicLong sent = new AtomicLong();
    private final AtomicLong confirmed = new AtomicLong();
    private final AtomicLong received = new AtomicLong();
    private volatile Thread waitingSender;
    private volatile Throwable failure;

    private final BitSet seen = new BitSet();
    private final Histogram latencyNanos = new Histogram(1000, 3_600_000_000_000L, 3);
    private final long[] lastOfKey;
    private int[] timeline = new int[1024];
    private int steps;
    private boolean inOrder = true;
    private long probes;
    private long repeated;
    private long acked;
    private long acksLost;
    private long startedAt;
    private long endedAt;

    Ledger(Workload workload) {
        this.workload = workload;
        lastOfKey = new long[workload.keys()];
    }

    /** Waits until so many probes have been delivered and acked, and forgets them. */
    void awaitProbes(int count) throws Exception {
        Patience.until("the consumers to receive a first message", () -> forgetProbes(count));
    }

    private synchronized boolean forgetProbes(int count) {
        check();
        if (probes < count || acked + acksLost < probes) {
            return false;
        }
        probes = 0;
        acked = 0;
        acksLost = 0;
        return true;
    }

    synchronized long start() {
        startedAt = System.nanoTime();
        endedAt = startedAt;
        return startedAt;
    }

    boolean windowFull() {
        return workload.window() > 0 && sent.get() - received.get() >= workload.window();
    }

    private boolean hasRoom() {
        return !windowFull() && (workload.clients() == 0 || sent.get() - confirmed.get() < workload.clients());
    }

    /** True if a message may be sent now. Otherwise waits a little, or until that may have changed. */
    boolean awaitRoom() {
        if (hasRoom()) {
            return true;
        }
        waitingSender = Thread.currentThread();
        if (!hasRoom()) {
            LockSupport.parkNanos(10_000_000);
        }
        waitingSender = null;
        return false;
    }

    private void wakeSender() {
        Thread sender = waitingSender;
        if (sender != null && hasRoom()) {
            waitingSender = null;
            LockSupport.unpark(sender);
        }
    }

    void sending() {
        sent.incrementAndGet();
    }

    void confirmed(int count) {
        confirmed.addAndGet(count);
        wakeSender();
    }

    synchronized void delivered(ByteBuffer body, long now) {
        long number = Body.number(body);
        if (number == Body.PROBE) {
            probes++;
        } else if (number < 0 || number >= sent.get() || body.remaining() != workload.bodyBytes()) {
            fail(new IllegalStateException("received a message that was not sent"));
        } else if (seen.get(Math.toIntExact(number))) {
            repeated++;
        } else {
            seen.set((int) number);
            latencyNanos.recordValue(Math.max(0, now - Body.sentAt(body)));
            checkOrder(number);
            countInTimeline(now);
            received.incrementAndGet();
            wakeSender();
        }
    }

    private void checkOrder(long number) {
        if (lastOfKey.length > 0) {
            int key = (int) (number % lastOfKey.length);
            inOrder &= number >= lastOfKey[key];
            lastOfKey[key] = number;
        }
    }

    private void countInTimeline(long now) {
        int step = (int) ((now - startedAt) / TIMELINE_STEP_NANOS);
        if (step >= timeline.length) {
            timeline = Arrays.copyOf(timeline, 2 * step);
        }
        timeline[step]++;
        steps = Math.max(steps, step + 1);
    }

    synchronized void acked(long deliveries) {
        acked += deliveries;
        endedAt = System.nanoTime();
        if (acked > probes + received.get() + repeated) {
            fail(new IllegalStateException("more acks than deliveries were counted: " + describe()));
        }
    }

    /** These deliveries' acks failed, as when their broker died. They count only if they come again and are acked. */
    synchronized void acksLost(long deliveries) {
        acksLost += deliveries;
    }

    void fail(Throwable cause) {
        if (failure == null) {
            failure = cause;
        }
    }

    void check() {
        if (failure != null) {
            throw new IllegalStateException("the workload failed", failure);
        }
    }

    boolean allReceived() {
        return received.get() == sent.get();
    }

    synchronized boolean allSettled() {
        return allReceived() && confirmed.get() >= sent.get() && acked + acksLost >= received.get() + repeated;
    }

    /** Grows while anything happens. */
    synchronized long progress() {
        return confirmed.get() + received.get() + acked;
    }

    synchronized String describe() {
        String counts = sent + " sent, " + confirmed + " confirmed, " + received + " received, " + acked + " acked";
        return allReceived() ? counts : counts + "; the first one lost or stuck is number " + seen.nextClearBit(0);
    }

    synchronized Result result(boolean orderPromised) {
        return new Result(Math.min(received.get(), acked), (endedAt - startedAt) / 1e9, millis(50), millis(99),
            millis(99.9), repeated, orderPromised && lastOfKey.length > 0 && inOrder, Arrays.copyOf(timeline, steps));
    }

    private double millis(double percentile) {
        return latencyNanos.getValueAtPercentile(percentile) / 1e6;
    }
}
