//! Gives a response the `Date` that RFC 9110, section 6.6.1, asks of a server and of a proxy alike.

use std::{cell::RefCell, time::SystemTime};

use http::{HeaderValue, header};
use httpdate::HttpDate;
use rouse_message::Headers;

thread_local! {
    /// Many gRPC servers send no date, so its text is made only once a second.
    static LATEST: RefCell<Option<(u64, HeaderValue)>> = const { RefCell::new(None) };
}

pub(super) fn add_if_missing(headers: &mut Headers) {
    if headers.contains(&header::DATE) {
        return;
    }
    let now = SystemTime::now();
    let second = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    LATEST.with_borrow_mut(|latest| {
        if latest.as_ref().is_none_or(|(made, _)| *made != second) {
            *latest = HttpDate::from(now).to_string().try_into().ok().map(|text| (second, text));
        }
        if let Some((_, text)) = latest {
            headers.append(header::DATE, text.clone());
        }
    });
}
