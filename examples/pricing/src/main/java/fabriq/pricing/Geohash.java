package fabriq.pricing;

/** Geohashes of six letters: cells of about 1.2 by 0.6 km. */
final class Geohash {
    private static final String ALPHABET = "0123456789bcdefghjkmnpqrstuvwxyz";
    private static final int LETTERS = 6;
    private static final int LETTER_BITS = 5;
    private static final int AXIS_BITS = LETTERS * LETTER_BITS / 2;

    private Geohash() { }

    static String cell(double lon, double lat) {
        int column = step(lon, 180);
        int row = step(lat, 90);
        int bits = 0;
        for (int bit = AXIS_BITS - 1; bit >= 0; bit--) {
            bits = bits << 2 | (column >> bit & 1) << 1 | row >> bit & 1;
        }
        StringBuilder cell = new StringBuilder();
        for (int letter = LETTERS - 1; letter >= 0; letter--) {
            cell.append(ALPHABET.charAt((bits >> letter * LETTER_BITS) % ALPHABET.length()));
        }
        return cell.toString();
    }

    /** The upper limit belongs to the last step. */
    private static int step(double degrees, int limit) {
        if (!(Math.abs(degrees) <= limit)) {
            throw new IllegalArgumentException(degrees + " is not from -" + limit + " to " + limit + " degrees");
        }
        int steps = 1 << AXIS_BITS;
        return Math.min((int) ((degrees + limit) / (2 * limit) * steps), steps - 1);
    }
}
