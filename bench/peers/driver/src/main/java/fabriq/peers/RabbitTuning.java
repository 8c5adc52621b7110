package fabriq.peers;

/**
 * The client settings that suit RabbitMQ best for a workload.
 *
 * @param queues each has a consumer and its share of the publishers, each connected to the node that leads it
 * @param runLength how many messages without keys go to one queue before the next has its turn
 * @param unconfirmedMax for each publisher
 * @param ackEvery how many deliveries one multiple ack covers
 */
record RabbitTuning(int queues, int runLength, int unconfirmedMax, int prefetch, int ackEvery) {
    static RabbitTuning of(Workload workload) {
        if (workload.large()) {
            return new RabbitTuning(Children.NODES, 1, 16, 32, 8);
        } else if (workload.paced()) {
            return new RabbitTuning(Children.NODES, 1, 65536, 2000, 50);
        } else if (workload.clients() > 0) {
            // One queue syncs all the waiting messages together, and is no slower than three.
            return new RabbitTuning(1, 1, 1, 2000, 250);
        }
        return new RabbitTuning(Children.NODES, 256, 2048, 2000, 250);
    }

    int publishers(Workload workload) {
        return workload.clients() > 0 ? workload.clients() : queues;
    }
}
