//! Reads messages as the interceptor does, and writes them again.

use http::{Method, StatusCode, Uri, Version, header};
use rouse_message::http1::{self, Decoder, Encoder, Framing, HeadEnd, Step};

use super::Message;

#[derive(Default)]
pub(super) struct Relayed {
    pub(super) messages: Vec<Message>,
    /// This many requests came before the first whose target `Uri` refuses.
    pub(super) before_odd_target: usize,
    pub(super) written: Vec<u8>,
}

/// The input arrives `step` bytes at a time.
struct Input<'a> {
    unread: &'a [u8],
    arrived: usize,
    step: usize,
}

impl Input<'_> {
    fn fill(&mut self) -> Option<()> {
        let before = self.arrived;
        self.arrived = self.unread.len().min(before.saturating_add(self.step));
        (self.arrived > before).then_some(())
    }

    fn take(&mut self, length: usize) -> &[u8] {
        self.arrived -= length;
        self.unread.split_off(..length).expect("a step stays within its input")
    }

    fn head<T>(
        &mut self,
        parse: impl Fn(&[u8]) -> Result<Option<(T, usize)>, http1::Error>,
    ) -> Option<(T, &[u8])> {
        let mut end = HeadEnd::default();
        loop {
            let bytes = &self.unread[..self.arrived];
            if end.may_have_come(bytes)
                && let Some((head, length)) = parse(bytes).ok()?
            {
                return Some((head, self.take(length)));
            }
            self.fill()?;
        }
    }

    fn body(&mut self, framing: Framing, mut encoder: Encoder, out: &mut Vec<u8>) -> Option<Vec<u8>> {
        let mut decoder = Decoder::new(framing);
        let mut body = Vec::new();
        let mut trailers = None;
        loop {
            match decoder.step(&self.unread[..self.arrived]).ok()? {
                Step::Data(length) => {
                    let after = encoder.frame(out, length).expect("the body has its length");
                    let data = self.take(length);
                    body.extend(data);
                    out.extend([data, after].concat());
                }
                Step::Framing(length) => drop(self.take(length)),
                Step::Trailers(length, map) => {
                    self.take(length);
                    trailers = Some(map);
                }
                Step::NeedsMore => self.fill().or_else(|| decoder.close().then_some(()))?,
                Step::Ended => break,
            }
        }
        encoder.end(out, trailers.as_deref()).expect("the body has its length");
        Some(body)
    }
}

pub(super) fn requests(bytes: &[u8], step: usize) -> Relayed {
    let mut input = Input { unread: bytes, arrived: 0, step };
    let mut relayed = Relayed::default();
    while let Some((mut request, head)) = input.head(http1::parse_request) {
        let Ok(framing) = Framing::of_request(&request) else { break };
        // The interceptor refuses a CONNECT, and after an upgrade the bytes may not be HTTP.
        if request.method == Method::CONNECT || request.headers.contains(&header::UPGRADE) {
            break;
        }
        let target = head.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).nth(1);
        let is_usual = target.is_some_and(|target| Uri::try_from(target).is_ok());
        let keeps_alive = http1::keeps_alive(request.version, &request.headers);
        request.headers.remove(&header::CONNECTION);
        request.target = Uri::from_static("/").into();
        let mut out = Vec::new();
        let encoder = http1::write_request(&mut out, &request, Decoder::new(framing).left());
        let Some(body) = input.body(framing, encoder, &mut out) else { break };
        relayed.before_odd_target +=
            usize::from(is_usual && relayed.before_odd_target == relayed.messages.len());
        relayed.messages.push((request.method.to_string(), body));
        relayed.written.extend(out);
        if !keeps_alive {
            break;
        }
    }
    relayed
}

/// Reads the final response to a GET.
pub(super) fn response(bytes: &[u8], step: usize) -> Relayed {
    let mut input = Input { unread: bytes, arrived: 0, step };
    let mut relayed = Relayed::default();
    while let Some((response, _)) = input.head(http1::parse_response) {
        let Ok(framing) = Framing::of_response(&Method::GET, &response) else { break };
        let response = response.map(drop);
        let encoder = http1::write_response(&mut relayed.written, Version::HTTP_11, &response, framing);
        if !response.is_interim() {
            let body = input.body(framing, encoder, &mut relayed.written);
            let body = body.filter(|_| response.status != StatusCode::SWITCHING_PROTOCOLS);
            relayed.messages.extend(body.map(|body| (response.status.as_str().into(), body)));
            break;
        }
    }
    relayed
}
