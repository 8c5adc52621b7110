package fabriq.peers;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ShutdownSignalException;
import java.io.IOException;
import java.util.concurrent.locks.LockSupport;

/** A channel to one queue, which moves to another node when its own is lost. */
abstract class RabbitLink {
    private static final long RETRY_NANOS = 50_000_000;

    final String queue;
    final Ledger ledger;
    private final RabbitNodes nodes;
    private final int home;
    private volatile Channel current;
    private volatile boolean closed;

    RabbitLink(RabbitNodes nodes, int home, String queue, Ledger ledger) {
        this.nodes = nodes;
        this.home = home;
        this.queue = queue;
        this.ledger = ledger;
    }

    /** Takes up the work on a new channel. */
    abstract void attach(Channel channel) throws IOException;

    final void connect() throws IOException {
        Channel channel = nodes.channelNear(home);
        current = channel;
        attach(channel);
        channel.addShutdownListener(cause -> {
            if (!closed) {
                new Thread(this::reconnect, "reconnect").start();
            }
        });
    }

    private void reconnect() {
        while (!closed) {
            RabbitNodes.drop(current.getConnection());
            try {
                connect();
                break;
            } catch (IOException | ShutdownSignalException failure) {
                LockSupport.parkNanos(RETRY_NANOS);
            }
        }
        if (closed) {
            close();
        }
    }

    final boolean closed() {
        return closed;
    }

    final void close() {
        closed = true;
        if (current != null) {
            RabbitNodes.drop(current.getConnection());
        }
    }
}
