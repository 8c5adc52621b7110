//! Every decoder of frames, batches and stored values.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fabriq_core::formats::fuzz(bytes));
