use http::{Method, Version};

use super::*;
use crate::MAX_HEAD_BYTES;

fn request_framing(rest: &str) -> Result<Framing, Error> {
    let head = format!("POST / HTTP/{rest}\r\n\r\n");
    Framing::of_request(&parse_request(head.as_bytes())?.expect("the head is whole").0)
}

#[test]
fn a_requests_length_is_beyond_doubt_or_refused() {
    for (rest, expected) in [
        ("1.1", Ok(Framing::Length(0))),
        ("1.1\r\nContent-Length: 007\r\ncontent-length: 7", Ok(Framing::Length(7))),
        ("1.1\r\nTransfer-Encoding: CHUNKED", Ok(Framing::Chunked)),
        ("1.1\r\nContent-Length:", Err(Error::Length)),
        ("1.1\r\nContent-Length: 7, 7", Err(Error::Length)),
        ("1.1\r\nContent-Length: 0x7", Err(Error::Length)),
        ("1.1\r\nContent-Length: 9223372036854775808", Err(Error::Length)),
        ("1.1\r\nContent-Length: 0\r\nTransfer-Encoding: chunked", Err(Error::TwoLengths)),
        ("1.1\r\nTransfer-Encoding:", Err(Error::TransferEncoding)),
        ("1.1\r\nTransfer-Encoding: , chunked", Err(Error::TransferEncoding)),
        ("1.1\r\nTransfer-Encoding: chunked;a=b", Err(Error::TransferEncoding)),
        ("1.0\r\nTransfer-Encoding: chunked", Err(Error::TransferEncoding)),
        ("1.1\r\nTransfer-Encoding: gzip\r\nTransfer-Encoding: chunked", Err(Error::Compressed)),
    ] {
        assert_eq!(request_framing(rest), expected, "{rest}");
    }
}

/// Returns how many bytes the chunked body takes, or `None` if it has not ended.
fn chunked_length(input: &str) -> Result<Option<usize>, Error> {
    let mut decoder = Decoder::new(Framing::Chunked);
    let mut used = 0;
    loop {
        match decoder.step(&input.as_bytes()[used..])? {
            Step::Data(length) | Step::Framing(length) | Step::Trailers(length, _) => used += length,
            Step::NeedsMore => return Ok(None),
            Step::Ended => return Ok(Some(used)),
        }
    }
}

#[test]
fn chunks_have_strict_line_ends_and_bounded_lines() {
    let whole = "A ;a=\"b\"\r\n0123456789\r\n00\r\nName: value\r\n\r\n";
    assert_eq!(chunked_length(&format!("{whole}GET")), Ok(Some(whole.len())));
    for cut in 0..whole.len() {
        assert_eq!(chunked_length(&whole[..cut]), Ok(None), "{cut}");
    }
    let long_extension = format!("1;{}", "a".repeat(5_000));
    let long_trailers = format!("0\r\nA: {}", "a".repeat(MAX_HEAD_BYTES));
    for bad in [
        "\r\n\r\n",
        ";a\r\n\r\n",
        " 1\r\n",
        "+1\r\n",
        "0x1\r\n",
        "1\n",
        "1;a\rb\r\n",
        "1\r\na\n",
        "1\r\nab\r\n",
        "8000000000000000\r\n",
        "10000000000000001\r\n",
        "0\r\n\n",
        "0\r\nA: b\n\r\n",
        "0\r\nA: b\r\n c\r\n\r\n",
        "0\r\nGET / HTTP/1.1\r\n\r\n",
        &long_extension,
        &long_trailers,
    ] {
        assert!(chunked_length(bad).is_err(), "{bad:?}");
    }
}

#[test]
fn a_response_is_mended_and_written_with_its_own_order_and_spelling() -> Result<(), Error> {
    let sent = b"HTTP/1.0 200 Fine\nb : 1\r\nCONTENT-length: 2, 2\r\nA: x\r\n y\r\nb:\r\n\r\n";
    let (response, _) = parse_response(sent)?.expect("the head is whole");
    let framing = Framing::of_response(&Method::GET, &response)?;
    let mut out = Vec::new();
    let mut encoder = write_response(&mut out, Version::HTTP_11, &response.map(drop), framing);
    assert_eq!(out, b"HTTP/1.1 200 Fine\r\nb: 1\r\nCONTENT-length: 2\r\nA: x   y\r\nb: \r\n\r\n");
    assert_eq!(encoder.frame(&mut out, 3), Err(Error::WrongLength));
    assert_eq!(encoder.end(&mut out, None), Err(Error::WrongLength));
    Ok(())
}

#[test]
fn a_head_that_trickles_in_is_parsed_at_its_start_and_its_end() {
    for head in ["GET / HTTP/1.1\r\nA: b\r\n\r\n", "GET / HTTP/1.1\nA: b\n\n"] {
        let mut end = HeadEnd::default();
        let tries =
            Vec::from_iter((0..=head.len()).filter(|&length| end.may_have_come(&head.as_bytes()[..length])));
        assert_eq!(tries, [1, head.len()]);
    }
}

#[test]
fn what_is_past_a_limit_is_refused_with_its_own_status() {
    let long = |length| "a".repeat(length);
    for (head, status) in [
        (format!("GET /{} HTTP/1.1\r\n\r\n", long(65_534)), 414),
        (format!("GET / HTTP/1.1\r\n{}: a\r\n\r\n", long(65_536)), 431),
        (format!("GET / HTTP/1.1\r\nA: {}\r\n\r\n", long(MAX_HEAD_BYTES)), 431),
        (format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(513)), 431),
    ] {
        assert_eq!(parse_request(head.as_bytes()).err().map(|error| error.status().as_u16()), Some(status));
    }
}
