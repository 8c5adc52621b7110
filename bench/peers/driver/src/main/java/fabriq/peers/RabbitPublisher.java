package fabriq.peers;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.MessageProperties;
import com.rabbitmq.client.ShutdownSignalException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.NavigableMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;

/** Publishes with asynchronous confirms, and sends again what was refused or was unconfirmed on a lost channel. */
final class RabbitPublisher extends RabbitLink {
    private record Message(long number, long sentAt) { }

    private final Body body;
    private final Semaphore room;
    private Channel channel;
    private long sequence;
    private NavigableMap<Long, Message> unconfirmed = new ConcurrentSkipListMap<>();

    RabbitPublisher(RabbitNodes nodes, int home, String queue, Workload workload, Ledger ledger) {
        super(nodes, home, queue, ledger);
        body = new Body(workload.bodyBytes());
        room = new Semaphore(RabbitTuning.of(workload).unconfirmedMax());
    }

    @Override
    synchronized void attach(Channel fresh) throws IOException {
        NavigableMap<Long, Message> pending = new ConcurrentSkipListMap<>();
        fresh.confirmSelect();
        // These run on the connection's reading thread, which must never wait for a blocked publish.
        fresh.addConfirmListener((tag, multiple) -> confirm(take(pending, tag, multiple)), (tag, multiple) -> {
            List<Message> refused = take(pending, tag, multiple);
            CompletableFuture.runAsync(() -> refused.forEach(this::publish));
        });
        List<Message> inDoubt = take(unconfirmed, Long.MAX_VALUE, true);
        channel = fresh;
        sequence = fresh.getNextPublishSeqNo();
        unconfirmed = pending;
        inDoubt.forEach(this::publish);
    }

    boolean hasRoom() {
        return room.availablePermits() > 0;
    }

    void send(long number, long sentAt) throws InterruptedException {
        while (!room.tryAcquire(1, TimeUnit.SECONDS)) {
            if (closed()) {
                return;
            }
        }
        publish(new Message(number, sentAt));
    }

    private synchronized void publish(Message message) {
        unconfirmed.put(sequence++, message);
        try {
            if (channel.isOpen()) {
                channel.basicPublish("", queue, MessageProperties.MINIMAL_PERSISTENT_BASIC,
                    body.fill(message.number(), message.sentAt()));
            }
        } catch (IOException | ShutdownSignalException failure) {
            // The message stays unconfirmed, and so goes out on the next channel.
            RabbitNodes.drop(channel.getConnection());
        }
    }

    private void confirm(List<Message> messages) {
        room.release(messages.size());
        int count = 0;
        for (Message message : messages) {
            count += message.number() == Body.PROBE ? 0 : 1;
        }
        ledger.confirmed(count);
    }

    private static List<Message> take(NavigableMap<Long, Message> pending, long tag, boolean multiple) {
        List<Message> taken = new ArrayList<>();
        for (Long key : pending.subMap(multiple ? 0 : tag, true, tag, true).keySet()) {
            Message message = pending.remove(key);
            if (message != null) {
                taken.add(message);
            }
        }
        return taken;
    }
}
