//! A quick, seeded form of the fuzzer, which compares our HTTP/1 framing with hyper's.

mod compare;

use std::panic::catch_unwind;

use fastrand::Rng;

const CASES: usize = 20_000;
const SAMPLES: [&str; 7] = [
    "GET /a?b HTTP/1.1\r\nHost: a\r\n\r\n",
    "POST / HTTP/1.1\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
    "PUT / HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nab",
    "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nab\r\n0\r\nA: b\r\n\r\n",
    "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nab",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nA\r\n0123456789\r\n0\r\n\r\n",
    "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 304 Not Modified\r\nContent-Length: 2\r\n\r\n",
];
/// Smuggling is done with these pieces.
const TRAPS: [&str; 14] = [
    "",
    "\r",
    "\n",
    "\r\n",
    " ",
    "\t",
    "\0",
    "0",
    "1",
    ",",
    ";",
    "ffffffffffffffff",
    "\r\nContent-Length: 2",
    "\r\nTransfer-Encoding: chunked",
];

#[test]
fn hyper_finds_the_same_messages_wherever_we_accept_them() {
    let mut random = Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..CASES {
        let mut input: String = (0..3).map(|_| SAMPLES[random.usize(..SAMPLES.len())]).collect();
        for _ in 0..random.usize(..4) {
            let start = random.usize(..input.len());
            let end = input.len().min(start + random.usize(..3));
            input.replace_range(start..end, TRAPS[random.usize(..TRAPS.len())]);
        }
        let compared = catch_unwind(|| compare::with_hyper(input.as_bytes()));
        accepted += compared.unwrap_or_else(|_| panic!("the input was {input:?}"));
    }
    assert!(accepted > CASES / 2, "only {accepted} messages were compared");
}
