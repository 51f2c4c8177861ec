//! An HTTP request as the gate sees it: who sent it, what holding it costs, and what it can get in a pod's place.

use std::{
    future::pending,
    net::{IpAddr, SocketAddr},
};

use futures::FutureExt;
use http::{Version, header};
use rouse_api::{
    crd::Wake,
    route::{LocalReply, WaitingPage},
};

use super::{
    buffering::{Buffered, Buffering},
    waiting_page,
};
use crate::{
    budget::{Cost, costs},
    gate::{AffinityKey, Caller, HoldRequest, Substitutes},
    http::{
        headers::X_FORWARDED_FOR,
        inbound::ActiveRequest,
        request_body::{BodyFault, SMALL_BODY},
        routes::LiveRoute,
        upstream::Outbound,
    },
    limits::{MAX_HEAD_BYTES, RECEIVE_BUFFER, STREAM_WINDOW},
};

/// An HTTP/1 client's hang-up shows only once its body has been read. A held request always has room for a small body,
/// or for this much of one whose length is unknown.
const MAX_READ_AHEAD_UNKNOWN_LENGTH: usize = 64 * 1024;

/// The record of a wake keeps this many bytes of the method, and of each other text.
const MAX_METHOD: usize = 16;
const MAX_TEXT: usize = 160;

pub(super) struct HttpCaller<'a, 'route> {
    pub(super) outbound: &'a Outbound,
    pub(super) active: &'a ActiveRequest,
    pub(super) version: Version,
    pub(super) route: &'route LiveRoute,
}

#[derive(Clone, Copy)]
pub(super) enum Substitute<'a> {
    Placeholder(&'a LocalReply),
    WaitingPage(&'a WaitingPage),
}

impl<'route> Caller for HttpCaller<'_, 'route> {
    type Substitute = Substitute<'route>;
    type Error = BodyFault;

    fn affinity_key(&self) -> AffinityKey {
        AffinityKey::of(self.origin())
    }

    fn describe(&self) -> Wake {
        let request = &self.outbound.request;
        let agent = request.headers.get(&header::USER_AGENT).unwrap_or_default();
        let method = printable(request.method.as_str().as_bytes(), MAX_METHOD);
        let path = printable(self.outbound.path().as_bytes(), MAX_TEXT);
        Wake::now(method, path, printable(agent, MAX_TEXT), self.origin())
    }

    fn substitutes(&self) -> Substitutes<Substitute<'route>> {
        let cold_start = &self.route.spec.cold_start;
        let placeholder = cold_start.placeholder.as_deref().map(Substitute::Placeholder);
        let page =
            cold_start.waiting_page.as_deref().filter(|_| waiting_page::is_wanted(&self.outbound.request));
        Substitutes {
            at_once: placeholder.filter(|_| !cold_start.placeholder_on_overflow),
            after: page.map(|page| (page.after, Substitute::WaitingPage(page))),
            when_full: placeholder.filter(|_| cold_start.placeholder_on_overflow),
        }
    }

    fn prepare_for_hold(&self) -> HoldRequest<'_, BodyFault> {
        let client = &self.active.client;
        let is_http1 = self.version < Version::HTTP_2;
        let body = &self.outbound.body;
        let length = body.length().map(|length| length.try_into().unwrap_or(usize::MAX));
        // A body that is read ahead is kept once, and passes through a buffer that grows to suit it.
        let read = |length: usize| (length + length.min(MAX_HEAD_BYTES), length);
        let (body_bytes, read_ahead) = match length {
            _ if body.is_complete() => (0, 0),
            // HTTP/2 shows a hang-up by itself, and buffers up to a window whether we read or not.
            _ if !is_http1 => (length.unwrap_or(usize::MAX).min(STREAM_WINDOW as usize), 0),
            Some(length @ ..=SMALL_BODY) => read(length),
            // The kernel keeps the start of a body that we do not read.
            Some(length) => (length.min(RECEIVE_BUFFER), 0),
            None => read(MAX_READ_AHEAD_UNKNOWN_LENGTH),
        };
        let body_bytes = body.kept_bytes() + body_bytes;
        let bytes = costs::connection(is_http1 && client.tls).bytes + self.active.headers.cost + body_bytes;
        // Reading sends no 100, so a client that waits for one goes on waiting for its pod to decide.
        let reads_ahead = is_http1 && !body.is_complete();
        HoldRequest {
            cost: Cost { bytes, descriptors: usize::from(is_http1) },
            account: self.active.account(),
            read_ahead: reads_ahead.then(|| self.read_ahead(read_ahead).boxed()),
            shared_connection: (!is_http1).then(|| self.pay_for_connection().boxed()),
        }
    }
}

impl HttpCaller<'_, '_> {
    /// Returns the client's address. Each proxy appends its peer to `X-Forwarded-For`, so the list is read from the
    /// end, and only as far as trusted proxies wrote it.
    fn origin(&self) -> IpAddr {
        let client = &self.active.client;
        let parse = |entry| {
            let text = str::from_utf8(entry).ok()?;
            // Some load balancers add the client's port.
            text.parse().or_else(|_| text.parse().map(|address: SocketAddr| address.ip())).ok()
        };
        let name = X_FORWARDED_FOR;
        let mut hops = self.outbound.request.headers.tokens(&name).rev().map_while(parse);
        let mut origin = client.peer().ip;
        while client.server.config.trusts(origin.to_canonical())
            && let Some(hop) = hops.next()
        {
            origin = hop;
        }
        origin
    }

    /// Reads the `paid` bytes that the hold has room for already, and then the rest. Returns only if that does not
    /// fit. A model's work is too costly for a client that has left, so its body is read whatever room is left.
    async fn read_ahead(&self, paid: usize) -> Result<(), BodyFault> {
        let body = &self.outbound.body;
        if body.read_ahead(paid, |_| false).await? {
            return pending().await;
        }
        let hold = &self.active.client.server.budget.hold;
        let mut buffering = Buffering::new(body, hold, &self.route.spec.key.namespace);
        let in_kernel = Cost { bytes: RECEIVE_BUFFER, descriptors: 0 };
        if (body.length().is_some() || buffering.reserve(in_kernel))
            && buffering.read(self.route.has_models, |_| false).await? != Buffered::NoRoom
        {
            buffering.revoked().await;
        }
        Ok(())
    }

    /// An HTTP/2 connection's held requests pay for its descriptor one after another. This returns when it is this
    /// request's turn and the hold has no room.
    async fn pay_for_connection(&self) {
        let client = &self.active.client;
        let _turn = client.payer.lock().await;
        let budget = &client.server.budget;
        let descriptor = Cost { bytes: 0, descriptors: 1 };
        if let Some(mut reservation) = budget.hold.reserve(&self.route.spec.key.namespace, descriptor) {
            let _payer = client.account.override_payer(&budget.held);
            reservation.revoked().await;
        }
    }
}

/// Replaces all but printable ASCII, because the text comes from anyone and ends up in operators' terminals.
fn printable(text: &[u8], limit: usize) -> String {
    text.iter()
        .take(limit)
        .map(|&byte| if (b' '..=b'~').contains(&byte) { byte.into() } else { '?' })
        .collect()
}
