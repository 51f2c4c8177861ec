//! Feeds a parser mutations of good input. `scripts/fuzz` does that for longer, and from a new seed.

use std::{
    env,
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

use fastrand::Rng;

const USUAL_CASES: usize = 2_000;
/// Parsers tend to trip over these strings.
const TRAPS: [&str; 16] = [
    "",
    "é",
    "💤",
    "\u{0}",
    "\n",
    " ",
    "-",
    ".",
    "..",
    "%",
    "0",
    "9223372036854775807",
    "18446744073709551616",
    "1e999",
    "'",
    "\\",
];

/// Calls `parse` on mutations of `samples`. If `parse` panics, the test fails and names the input.
pub fn run(samples: &[&str], mut parse: impl FnMut(&str)) {
    let seconds = env::var("FUZZ_SECONDS").ok().and_then(|text| text.parse().ok());
    let end = seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let mut random = if end.is_some() { Rng::new() } else { Rng::with_seed(1) };
    let mut cases = 0;
    while end.map_or(cases < USUAL_CASES, |end| Instant::now() < end) {
        let input = mutation(samples, &mut random);
        assert!(catch_unwind(AssertUnwindSafe(|| parse(&input))).is_ok(), "the input was {input:?}");
        cases += 1;
    }
    eprintln!("{cases} inputs");
}

fn mutation(samples: &[&str], random: &mut Rng) -> String {
    let mut text = samples[random.usize(..samples.len())].to_owned();
    for _ in 0..random.usize(1..6) {
        let place = span(&text, random);
        let donor = samples[random.usize(..samples.len())];
        let piece = match random.u8(..4) {
            0 => TRAPS[random.usize(..TRAPS.len())].to_owned(),
            1 => text[place.clone()].repeat(random.usize(2..40)),
            2 => random.char(' '..='~').into(),
            _ => donor[span(donor, random)].to_owned(),
        };
        text.replace_range(place, &piece);
    }
    text
}

fn span(text: &str, random: &mut Rng) -> std::ops::Range<usize> {
    let start = text.floor_char_boundary(random.usize(..=text.len()));
    start..text.floor_char_boundary(start + random.usize(..8))
}
