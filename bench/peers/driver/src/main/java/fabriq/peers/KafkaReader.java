package fabriq.peers;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;

/** The thread that owns a Kafka consumer. Bodies are read in place, as views of the fetched buffer. */
abstract class KafkaReader {
    static final Duration POLL = Duration.ofMillis(10);
    static final Duration CLOSE = Duration.ofSeconds(2);

    final Ledger ledger;
    private Thread thread;
    private volatile boolean stopping;
    private volatile boolean pausing;
    private volatile boolean paused;

    KafkaReader(Ledger ledger) {
        this.ledger = ledger;
    }

    /** Polls once, and acks what is due. */
    abstract void step();

    abstract void closeConsumer();

    /** From now on, acks are not held back. May be called from any thread. */
    abstract void flushAcks();

    final int deliver(ConsumerRecords<ByteBuffer, ByteBuffer> records) {
        long now = System.nanoTime();
        // Held for the whole poll, so that consumers do not contend for it at each record.
        synchronized (ledger) {
            for (ConsumerRecord<ByteBuffer, ByteBuffer> record : records) {
                ledger.delivered(record.value(), now);
            }
        }
        return records.count();
    }

    final void start() {
        thread = new Thread(this::read, "reader");
        thread.start();
    }

    private void read() {
        try {
            while (!stopping) {
                paused = pausing;
                if (paused) {
                    LockSupport.park();
                } else {
                    step();
                }
            }
        } catch (RuntimeException failure) {
            ledger.fail(failure);
        } finally {
            closeConsumer();
        }
    }

    /** The consumer stays in its group, as its heartbeats come from another thread. */
    final void pause() throws Exception {
        pausing = true;
        Patience.until("the consumer to pause", () -> paused);
    }

    final void resume() {
        pausing = false;
        LockSupport.unpark(thread);
    }

    final void stop() {
        stopping = true;
        LockSupport.unpark(thread);
    }

    final void awaitStop() throws InterruptedException {
        thread.join(2 * CLOSE.toMillis());
    }
}
