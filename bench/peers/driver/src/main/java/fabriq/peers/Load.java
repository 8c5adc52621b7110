package fabriq.peers;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.locks.LockSupport;

/** Runs one workload: a thread sends, while the caller watches for the end, a failure or a stall. */
final class Load {
    private final Workload workload;
    private final Ledger ledger;
    private final Peer.Flow flow;
    private volatile boolean cancelled;

    private Load(Workload workload, Ledger ledger, Peer.Flow flow) {
        this.workload = workload;
        this.ledger = ledger;
        this.flow = flow;
    }

    static Ledger.Result run(Workload workload, Peer peer) throws Exception {
        Ledger ledger = new Ledger(workload);
        Load load = new Load(workload, ledger, peer.open(workload, ledger));
        try {
            load.watch();
            return ledger.result(peer.promisesOrder());
        } finally {
            load.cancelled = true;
            load.flow.close();
        }
    }

    private void watch() throws Exception {
        Thread sender = new Thread(this::produce, "sender");
        sender.start();
        long progress = 0;
        long progressAt = System.nanoTime();
        while (sender.isAlive() || !ledger.allSettled()) {
            if (sender.isAlive()) {
                sender.join(500);
            } else {
                Thread.sleep(2);
            }
            ledger.check();
            if (!sender.isAlive() && ledger.allReceived()) {
                flow.flushAcks();
            }
            if (ledger.progress() != progress) {
                progress = ledger.progress();
                progressAt = System.nanoTime();
            } else if (System.nanoTime() - progressAt > Patience.LIMIT_NANOS) {
                throw new TimeoutException("no progress for 60 s: " + ledger.describe());
            }
        }
        ledger.check();
    }

    private void produce() {
        try {
            if (workload.backlog()) {
                flow.pause();
            }
            sendAll();
            if (workload.backlog()) {
                Thread.sleep((long) (workload.pause() * 1000));
                flow.resume();
            }
        } catch (Exception failure) {
            ledger.fail(failure);
        }
    }

    /** A paced run sends every message that was due, however late, so that a stall shows in the latencies. */
    private void sendAll() throws Exception {
        long start = ledger.start();
        long duration = (long) (workload.seconds() * 1e9);
        long number = 0;
        if (workload.kill() != null) {
            CompletableFuture.delayedExecutor((long) (workload.kill().after() * 1e9), TimeUnit.NANOSECONDS)
                .execute(() -> ProcessHandle.of(workload.kill().pid()).ifPresent(ProcessHandle::destroyForcibly));
        }
        while (!cancelled && !(workload.backlog() && ledger.windowFull())) {
            long now = System.nanoTime();
            long due = workload.paced() ? start + (long) (number * 1e9 / workload.rate()) : now;
            if (due - start >= duration) {
                return;
            } else if (due - now > 0) {
                LockSupport.parkNanos(due - now);
            } else if (ledger.awaitRoom()) {
                ledger.sending();
                flow.send(number++, due);
            }
        }
    }
}
