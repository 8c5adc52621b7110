package fabriq.peers;

import java.nio.ByteBuffer;
import java.util.SplittableRandom;

/** A reusable message body: its number, its send time, then random bytes. Both client libraries copy what they send. */
final class Body {
    static final int HEADER_BYTES = 16;
    /** The number of a message that only proves the path from producer to consumer. */
    static final long PROBE = -1;

    private static final int VARIED_BYTES_MAX = 4096;
    private static final int NOISE_STARTS = 1 << 20;

    private final byte[] noise = new byte[NOISE_STARTS + VARIED_BYTES_MAX];
    private final ByteBuffer buffer;
    private final int variedBytes;

    Body(int size) {
        buffer = ByteBuffer.allocate(size);
        variedBytes = Math.min(size - HEADER_BYTES, VARIED_BYTES_MAX);
        SplittableRandom random = new SplittableRandom();
        random.nextBytes(noise);
        random.nextBytes(buffer.array());
    }

    /** The result is valid until the next call. */
    byte[] fill(long number, long sentAt) {
        int start = Math.floorMod(number * variedBytes, NOISE_STARTS);
        return buffer.putLong(0, number).putLong(Long.BYTES, sentAt).put(HEADER_BYTES, noise, start, variedBytes)
            .array();
    }

    static long number(ByteBuffer body) {
        return body.getLong(body.position());
    }

    static long sentAt(ByteBuffer body) {
        return body.getLong(body.position() + Long.BYTES);
    }
}
