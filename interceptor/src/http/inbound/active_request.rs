//! One request, as its connection knows it.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use http::StatusCode;
use rouse_message::{Response, http1};

use super::Client;
use crate::{
    budget::{Account, Share},
    http::header_summary::HeaderSummary,
};

/// An active request keeps its connection busy until its response has ended.
pub(crate) struct ActiveRequest {
    pub(crate) client: Arc<Client>,
    /// This tells the request from the others of its connection.
    pub(super) number: usize,
    /// This describes the headers as the client sent them.
    pub(crate) headers: HeaderSummary,
    /// The length of the body is in doubt for this reason, so the request has to be refused.
    pub(crate) framing_error: Option<http1::Error>,
    /// Only an HTTP/2 request has an account of its own.
    pub(super) stream: Option<Arc<Account>>,
    /// This says whether the response waits for the client to read, and is `None` while that is not watched.
    pub(super) unread: Option<bool>,
    /// The client has been sent a 100.
    pub(super) has_continued: bool,
}

impl ActiveRequest {
    pub(crate) fn account(&self) -> &Arc<Account> {
        self.stream.as_ref().unwrap_or(&self.client.account)
    }

    pub(crate) fn charge_to(&self, share: &Arc<Share>) {
        self.account().move_to(share);
        if self.stream.is_some() {
            self.client.charges.note_stream_of(share, &self.client.server.budget);
        }
    }

    /// An HTTP/1 head is charged by its writer, and only if it has to wait.
    pub(crate) fn charge_response_head(&self, cost: usize) {
        if self.stream.is_some() {
            self.client.charges.queue_head(cost);
        }
    }

    /// The server sends the response once the request's future has yielded. `cost` is that of its headers.
    pub(crate) fn send_interim(&mut self, response: Response<()>, cost: usize) {
        // Some clients take a second 100 for the final response.
        if response.status != StatusCode::CONTINUE || !std::mem::replace(&mut self.has_continued, true) {
            self.client.interims.push(self.number, response, cost, self.account());
        }
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.client.in_progress.load(Relaxed) == 1
    }

    /// Has the supervisor watch that the client reads, because HTTP/2's flow control hides a client that does not
    /// read from TCP's own timeout.
    pub(crate) fn watch_reading(&mut self) {
        self.unread = Some(false);
        self.set_unread(true);
    }

    pub(crate) fn set_unread(&mut self, unread: bool) {
        let Some(current) = &mut self.unread else { return };
        self.client.progress.fetch_add(1, Relaxed);
        match (std::mem::replace(current, unread), unread) {
            (false, true) => self.client.unread.fetch_add(1, Relaxed),
            (true, false) => self.client.unread.fetch_sub(1, Relaxed),
            _ => return,
        };
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        self.set_unread(false);
        self.client.interims.take(self.number);
        if self.stream.is_none() {
            self.client.charges.set_http1_head(0);
        }
        self.client.in_progress.fetch_sub(1, Relaxed);
    }
}
