//! Reads the same bytes with our parser and with hyper's. We may refuse more, but must never see other messages.

mod ours;
mod peer;

/// A message is its method or status, and its body.
type Message = (String, Vec<u8>);

/// Panics on a difference, and returns the number of messages that were compared.
pub(crate) fn with_hyper(input: &[u8]) -> usize {
    let requests = ours::requests(input, usize::MAX);
    assert_eq!(ours::requests(input, 3).messages, requests.messages, "the input was split");
    // hyper refuses some targets that we pass on, so there it may stop early.
    let comparable = &requests.messages[..requests.before_odd_target];
    let theirs = peer::requests(input);
    assert!(theirs.starts_with(comparable), "we read {comparable:?}, and hyper {theirs:?}");
    assert_eq!(peer::requests(&requests.written), requests.messages, "hyper read what we wrote");

    let response = ours::response(input, usize::MAX);
    assert_eq!(ours::response(input, 3).messages, response.messages, "the input was split");
    if let [message] = &response.messages[..] {
        assert_eq!(peer::response(input).as_ref(), Some(message));
        assert_eq!(peer::response(&response.written).as_ref(), Some(message), "hyper read what we wrote");
    }
    comparable.len() + response.messages.len()
}
