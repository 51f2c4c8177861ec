//! The coverage-guided fuzzer that `scripts/fuzz` builds and runs.

#![no_main]

mod compare;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    compare::with_hyper(input);
});
