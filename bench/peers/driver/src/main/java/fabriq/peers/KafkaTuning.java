package fabriq.peers;

import java.util.Map;

/** The client settings that suit Kafka best for a workload. */
record KafkaTuning(int partitions, Map<String, Object> producer, Map<String, Object> consumer) {
    private static final String PRODUCER = """
        acks=all
        enable.idempotence=true
        compression.type=none
        linger.ms=5
        batch.size=524288
        buffer.memory=67108864
        max.request.size=4194304
        send.buffer.bytes=-1
        receive.buffer.bytes=-1
        retry.backoff.ms=20
        enable.metrics.push=false
        """;

    /** A batch holds a whole message, so that its buffer comes from the producer's pool. */
    private static final String PRODUCER_LARGE = """
        batch.size=1064960
        """;

    /** Keeps the waiting senders in one batch: a broker would serve several small ones one after another. */
    private static final String PRODUCER_UNBATCHED = """
        linger.ms=1
        max.in.flight.requests.per.connection=1
        """;

    /** A broker serves a connection's requests in turn, so more in flight would only queue in front of a message. */
    private static final String PRODUCER_PACED = """
        linger.ms=0
        max.in.flight.requests.per.connection=1
        batch.size=65536
        """;

    /** The short wait also bounds how long the last fetch can hold up the last ack. */
    private static final String CONSUMER = """
        fetch.min.bytes=65536
        fetch.max.wait.ms=20
        max.partition.fetch.bytes=4194304
        max.poll.records=10000
        receive.buffer.bytes=-1
        check.crcs=false
        retry.backoff.ms=20
        enable.metrics.push=false
        """;

    private static final String CONSUMER_PACED = """
        fetch.min.bytes=1
        """;

    private static final String CONSUMER_SHARE = """
        share.acknowledgement.mode=implicit
        share.acquire.mode=batch_optimized
        """;

    private static final String CONSUMER_CLASSIC = """
        group.protocol=classic
        enable.auto.commit=false
        auto.offset.reset=earliest
        """;

    static KafkaTuning of(Workload workload, boolean share) {
        String producer = PRODUCER + (workload.clients() > 0 ? PRODUCER_UNBATCHED : "")
            + (workload.paced() ? PRODUCER_PACED : "") + (workload.large() ? PRODUCER_LARGE : "");
        String consumer = CONSUMER + (share ? CONSUMER_SHARE : CONSUMER_CLASSIC)
            + (workload.paced() ? CONSUMER_PACED : "");
        // A few messages in flight make one batch in one partition. Otherwise every broker leads a partition.
        int partitions = workload.clients() > 0 ? 1 : Children.NODES;
        return new KafkaTuning(partitions, Settings.parse(producer), Settings.parse(consumer));
    }
}
