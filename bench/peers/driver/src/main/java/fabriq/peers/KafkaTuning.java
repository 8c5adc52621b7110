package fabriq.peers;

import java.util.Map;

/** The client settings that suit Kafka best for a workload. */
record KafkaTuning(int partitions, int consumers, Map<String, Object> producer, Map<String, Object> consumer) {
    private static final String PRODUCER = """
        acks=all
        enable.idempotence=true
        compression.type=none
        linger.ms=5
        # A broker syncs and replicates once for each batch, so bigger ones go faster.
        batch.size=1048576
        buffer.memory=67108864
        max.request.size=4194304
        send.buffer.bytes=-1
        receive.buffer.bytes=-1
        retry.backoff.ms=20
        enable.metrics.push=false
        """;

    /** Gives the big batches time to fill. A share group gains nothing by it. */
    private static final String PRODUCER_CLASSIC_STREAM = """
        linger.ms=20
        """;

    /** A batch holds a whole message, so that its buffer comes from the producer's pool. */
    private static final String PRODUCER_LARGE = """
        batch.size=1064960
        """;

    /** A client has one message in flight, so there is nothing to wait for and no use for a big buffer. */
    private static final String PRODUCER_UNBATCHED = """
        linger.ms=0
        batch.size=1024
        """;

    /** A broker serves a connection's requests in turn, so more in flight would only queue in front of a message. */
    private static final String PRODUCER_PACED = """
        linger.ms=0
        max.in.flight.requests.per.connection=1
        batch.size=65536
        """;

    /** At a high rate, the one request must carry all that has gathered. */
    private static final String PRODUCER_HEAVY = """
        batch.size=1048576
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

    private static final String CONSUMER_PROMPT = """
        fetch.min.bytes=1
        """;

    private static final String CONSUMER_SHARE = """
        share.acknowledgement.mode=implicit
        share.acquire.mode=batch_optimized
        """;

    /** Acks ride on fetches and free the record locks, so fetches are kept short. */
    private static final String CONSUMER_SHARE_STREAM = """
        fetch.min.bytes=1
        fetch.max.bytes=1048576
        max.partition.fetch.bytes=1048576
        """;

    private static final String CONSUMER_CLASSIC = """
        group.protocol=classic
        enable.auto.commit=false
        auto.offset.reset=earliest
        """;

    /** For a stream of small messages, a share consumer for each partition beats both one and two for each. */
    private static final int SHARE_STREAM_CONSUMERS = Children.NODES;

    static KafkaTuning of(Workload workload, boolean share) {
        boolean unbatched = workload.clients() > 0;
        boolean prompt = unbatched || workload.paced();
        boolean stream = !prompt && !workload.large();
        boolean heavy = workload.rate() >= Workload.HEAVY_RATE;
        String producer = PRODUCER + (stream && !share ? PRODUCER_CLASSIC_STREAM : "")
            + (unbatched ? PRODUCER_UNBATCHED : "") + (workload.paced() ? PRODUCER_PACED : "")
            + (heavy ? PRODUCER_HEAVY : "") + (workload.large() ? PRODUCER_LARGE : "");
        String consumer = CONSUMER + (share ? CONSUMER_SHARE : CONSUMER_CLASSIC)
            + ((stream || heavy) && share ? CONSUMER_SHARE_STREAM : "") + (prompt ? CONSUMER_PROMPT : "");
        // Single messages replicate most cheaply in one partition. Otherwise every broker leads a partition.
        int partitions = unbatched ? 1 : Children.NODES;
        int consumers = (stream || heavy) && share ? SHARE_STREAM_CONSUMERS : 1;
        return new KafkaTuning(partitions, consumers, Settings.parse(producer), Settings.parse(consumer));
    }
}
