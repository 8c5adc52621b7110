package fabriq.peers;

import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** Waits that give up. */
final class Patience {
    static final long LIMIT_NANOS = TimeUnit.SECONDS.toNanos(60);

    private Patience() { }

    static void until(String what, Callable<Boolean> condition) throws Exception {
        long start = System.nanoTime();
        while (!condition.call()) {
            if (System.nanoTime() - start > LIMIT_NANOS) {
                throw new TimeoutException("gave up waiting for " + what);
            }
            Thread.sleep(10);
        }
    }

    static void untilWhole(Peer peer, Children children) throws Exception {
        long start = System.nanoTime();
        while (true) {
            children.checkAlive();
            try {
                peer.checkWhole();
                return;
            } catch (Exception failure) {
                if (System.nanoTime() - start > 2 * LIMIT_NANOS) {
                    throw new IllegalStateException("the cluster is not whole", failure);
                }
            }
            Thread.sleep(250);
        }
    }
}
