package fabriq.peers;

import java.util.Map;

/** A running cluster, seen through its own client library. */
interface Peer {
    String version();

    /** The client settings that {@link #open} chooses for this workload. */
    Map<String, Object> settings(Workload workload);

    boolean promisesOrder();

    /** Throws unless every node is up and in step. */
    void checkWhole() throws Exception;

    /** Makes new, empty queues, and returns once a probe has passed through each of them. */
    Flow open(Workload workload, Ledger ledger) throws Exception;

    /** The queues, producers and consumers of one workload. They report to its ledger. */
    interface Flow {
        /** Called from one thread. Does not wait for the confirm. */
        void send(long number, long sentAt) throws Exception;

        /** Stops fetching, until {@link #resume}. */
        void pause() throws Exception;

        void resume() throws Exception;

        /** Sends the acks that were held back to be batched. Called once everything has been received. */
        void flushAcks() throws Exception;

        /** Closes the clients and deletes the queues, which gives their disk space back. */
        void close() throws InterruptedException;
    }
}
