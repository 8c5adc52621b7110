package fabriq.pricing;

/** A driver or a request that was in a cell, at a time in milliseconds since 1970. */
public record Sighting(String cell, long time, boolean driver, String id) { }
