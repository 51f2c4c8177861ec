//! Connections to pods that are pinned to one client connection.
//!
//! NTLM and Negotiate log in the connection and not the request, so whoever used such a connection next would be
//! served as the same user. It never enters a pool, and closes with its client's connection.

use std::sync::{Arc, OnceLock, Weak};

use http::{StatusCode, header};
use parking_lot::Mutex;
use rouse_message::{Headers, Response};

use super::{Connection, Endpoint, Permit};

const SCHEMES: [&str; 4] = ["NTLM", "Negotiate", "Nego2", "Kerberos"];
/// One client connection may be logged in to this many pods. The oldest login gives way to a new one.
const MAX_LOGINS: usize = 8;

/// Returns whether the request has credentials that would log in its connection.
pub(crate) fn logs_in(headers: &Headers) -> bool {
    headers.get_all(&header::AUTHORIZATION).any(|value| words(value).next().is_some_and(is_scheme))
}

/// Returns whether the response is a step of a login, which only a token after the scheme shows. A 401 without one
/// may be for a user who has logged in, and may not see the page.
pub(crate) fn continues_login<B>(response: &Response<B>) -> bool {
    response.status == StatusCode::UNAUTHORIZED
        && response.headers.tokens(&header::WWW_AUTHENTICATE).any(|challenge| {
            let mut words = words(challenge);
            words.next().is_some_and(is_scheme) && words.next().is_some()
        })
}

fn words(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn is_scheme(word: &[u8]) -> bool {
    SCHEMES.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

type Connections = Mutex<Vec<(Weak<Endpoint>, Connection)>>;

/// The list is made by the first login, since nearly all clients need neither its memory nor its lock.
#[derive(Default)]
pub(crate) struct Logins(OnceLock<Box<Connections>>);

impl Logins {
    /// Takes the pinned connection to one of the route's pods, and moves the permit to that pod.
    pub(crate) fn take(&self, permit: &mut Permit) -> Option<Connection> {
        let mut connections = self.0.get()?.lock();
        let index = connections.iter().rposition(|(endpoint, _)| {
            endpoint.upgrade().is_some_and(|endpoint| permit.move_to(&endpoint))
        })?;
        Some(connections.remove(index).1)
    }

    pub(crate) fn keep(&self, endpoint: &Arc<Endpoint>, connection: Connection) {
        let mut connections = self.0.get_or_init(Box::default).lock();
        if connections.len() == MAX_LOGINS {
            connections.remove(0);
        }
        connections.push((Arc::downgrade(endpoint), connection));
    }
}
