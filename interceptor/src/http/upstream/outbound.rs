//! A request on its way to a pod.

use std::{sync::Arc, time::Duration};

use http::{
    HeaderValue, Method, Request, Uri, Version,
    header::{self, InvalidHeaderValue},
    uri::{Authority, Scheme},
};
use hyper::body::{Body, Incoming};
use rouse_platform::endpoint::EXTERNAL_HOP;

use super::{Connection, Endpoint};
use crate::{
    budget::Account,
    http::{
        header_summary::HeaderSummary,
        headers::{self, Forwarded},
        request_body::{BodyFault, RequestBody, Upload},
    },
    limits::{RECEIVE_BUFFER, STREAM_WINDOW},
    net::Address,
};

/// This keeps the request with a `Host` header, and gives it the form of whichever connection it is sent on.
pub(crate) struct Outbound {
    /// This is an empty request while a connection has the real one, unless a copy was kept.
    pub(in crate::http) request: Request<()>,
    pub(in crate::http) body: Upload,
    has_copy: bool,
    host: HeaderValue,
}

impl Outbound {
    pub(in crate::http) fn new(
        request: Request<Incoming>,
        stall_timeout: Duration,
        grpc: bool,
        account: &Arc<Account>,
    ) -> Self {
        let (mut head, body) = request.into_parts();
        let http2 = head.version == Version::HTTP_2;
        if http2 {
            // HTTP/2 may split cookies, and HTTP/1 may not (RFC 9113, section 8.2.3).
            headers::join_lines(&mut head.headers, header::COOKIE, b"; ");
        }
        // Only HTTP/2 can have both a length and trailers.
        let has_trailers = http2 && head.headers.contains_key(header::TRAILER);
        let receive_window = if http2 { STREAM_WINDOW as usize } else { RECEIVE_BUFFER };
        Self {
            request: Request::from_parts(head, ()),
            body: Upload::new(body, has_trailers, stall_timeout, grpc, account, receive_window),
            has_copy: false,
            host: HeaderValue::from_static(""),
        }
    }

    /// Copies the target's authority into `Host`, which it outranks.
    pub(in crate::http) fn settle_target(&mut self) -> Result<(), InvalidHeaderValue> {
        let uri = self.request.uri();
        if let Some(authority) = uri.authority() {
            self.host = authority.as_str().try_into()?;
            // `http://host?query` has an empty path, which neither version may send.
            if let Some(target) = uri.path_and_query().filter(|target| target.as_str().starts_with('?')) {
                *self.request.uri_mut() = format!("/{}", target.as_str()).parse().unwrap_or_default();
            }
        } else if let Some(host) = self.request.headers().get(header::HOST) {
            self.host = host.clone();
            return Ok(());
        }
        self.request.headers_mut().insert(header::HOST, self.host.clone());
        Ok(())
    }

    pub(in crate::http) fn path(&self) -> &str {
        self.request.uri().path()
    }

    pub(in crate::http) fn host(&self) -> &str {
        self.host.to_str().unwrap_or_default()
    }

    pub(in crate::http) fn rewrite_headers(
        &mut self,
        summary: &HeaderSummary,
        client: Forwarded<'_>,
        upgrade: bool,
    ) {
        headers::rewrite_request(self.request.headers_mut(), summary, &self.host, client, upgrade);
    }

    /// Returns whether it is safe, and possible, to send the request a second time.
    pub(super) fn is_repeatable(&self) -> bool {
        self.request.method().is_idempotent() && self.body.is_complete()
    }

    /// Ends a failed attempt, and returns whether the copy that was kept is whole.
    pub(super) fn rewind(&self) -> bool {
        self.body.rewind() && self.has_copy
    }

    /// Returns the request as `connection` needs it, and a future that ends when its body has been sent.
    pub(super) fn take(
        &mut self,
        connection: &Connection,
        endpoint: &Endpoint,
        keep_copy: bool,
    ) -> (Request<RequestBody>, impl Future<Output = Result<(), BodyFault>> + use<>) {
        let address = &endpoint.address;
        let (mut head, ()) = std::mem::take(&mut self.request).into_parts();
        let (body, sent) = self.body.attempt(keep_copy);
        self.has_copy = keep_copy;
        if keep_copy {
            self.request = Request::from_parts(head.clone(), ());
        }
        if matches!(address, Address::External { .. }) {
            head.headers.insert(EXTERNAL_HOP, headers::TO_EXTERNAL_NAME);
        } else if endpoint.may_be_admin {
            head.headers.entry(EXTERNAL_HOP).or_insert(headers::TO_ADMIN_PORT);
        }
        if connection.is_http2() {
            head.version = Version::HTTP_2;
            head.headers.remove(header::HOST);
            let scheme = if connection.tls { Scheme::HTTPS } else { Scheme::HTTP };
            if head.uri.scheme() != Some(&scheme) {
                // An HTTP/1.0 client may have named no host, and HTTP/2 has to.
                let authority =
                    Authority::try_from(self.host.as_bytes()).or_else(|_| address.to_string().parse());
                let mut target = std::mem::take(&mut head.uri).into_parts();
                target.scheme = Some(scheme);
                target.authority = authority.ok();
                head.uri = Uri::from_parts(target).unwrap_or_default();
            }
            if body.is_end_stream() && !matches!(head.method, Method::GET | Method::HEAD | Method::DELETE) {
                // Some servers answer 411 to such a request without a length.
                head.headers.insert(header::CONTENT_LENGTH, HeaderValue::from_static("0"));
            }
        } else {
            head.version = Version::HTTP_11;
            if head.uri.authority().is_some() {
                head.uri = std::mem::take(&mut head.uri)
                    .into_parts()
                    .path_and_query
                    .map(Uri::from)
                    .unwrap_or_default();
            }
            if self.host.is_empty()
                && let Ok(host) = address.to_string().try_into()
            {
                head.headers.insert(header::HOST, host);
            }
            if !body.is_end_stream() && body.size_hint().exact().is_none() {
                // Left to itself, hyper would drop the body of a GET.
                head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
        }

        (Request::from_parts(head, body), sent)
    }

    /// Takes back a request of which no byte was written.
    pub(super) fn put_back(&mut self, request: Request<RequestBody>) {
        self.request = request.map(drop);
        self.body.rewind();
        self.request.headers_mut().remove(header::TRANSFER_ENCODING);
        self.request.headers_mut().insert(header::HOST, self.host.clone());
    }
}
