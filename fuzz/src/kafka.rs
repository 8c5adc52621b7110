//! All that the Kafka door reads: requests, record batches, SASL messages and groups' metadata.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fabriq_kafka::fuzz(bytes));
