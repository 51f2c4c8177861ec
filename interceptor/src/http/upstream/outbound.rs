//! A request on its way to a pod.

use std::{borrow::Cow, sync::Arc, time::Duration};

use http::{
    HeaderName, HeaderValue, Method, Version,
    header::{self, InvalidHeaderValue},
    uri::{Authority, Scheme},
};
use rouse_api::table::HeaderLines;
use rouse_message::{Headers, Request};
use rouse_platform::endpoint::EXTERNAL_HOP;
use tokio::time::Instant;

use super::Endpoint;
use crate::{
    budget::Account,
    http::{
        grpc_timeout,
        header_summary::HeaderSummary,
        headers::{self, Forwarded},
        inbound::{ActiveRequest, ClientBody},
        request_body::{RequestBody, Terms, Upload},
    },
    limits::{RECEIVE_BUFFER, STREAM_WINDOW},
    net::Address,
};

/// A shorter wait than this is not taken off a gRPC call's timeout, which so usually passes as it is.
const NEGLIGIBLE_WAIT: Duration = Duration::from_millis(1);

/// This keeps the request with a `Host` header, and gives it the form of whichever connection it is sent on.
pub(crate) struct Outbound {
    pub(in crate::http) request: Request,
    pub(in crate::http) body: Upload,
    pub(super) account: Arc<Account>,
    host: HeaderValue,
    /// The request's `grpc-timeout` counts from this time.
    grpc_timeout_since: Option<Instant>,
}

impl Outbound {
    pub(in crate::http) fn new(
        mut request: Request,
        body: Option<ClientBody>,
        active: &ActiveRequest,
        is_grpc: bool,
    ) -> Self {
        let http2 = request.version == Version::HTTP_2;
        if http2 {
            // HTTP/2 may split cookies, and HTTP/1 may not (RFC 9113, section 8.2.3).
            headers::join_lines(&mut request.headers, header::COOKIE, b"; ");
        }
        let terms = || Terms {
            // Only HTTP/2 can have both a length and trailers.
            has_trailers: http2 && request.headers.contains(&header::TRAILER),
            expects_continue: active.headers.expects_continue && request.version > Version::HTTP_10,
            stall_timeout: active.client.server.config.timeout,
            may_idle: is_grpc,
            receive_window: if http2 { STREAM_WINDOW as usize } else { RECEIVE_BUFFER },
        };
        Self {
            body: Upload::new(body, active.account(), terms),
            request,
            account: active.account().clone(),
            host: HeaderValue::from_static(""),
            grpc_timeout_since: active.headers.has_grpc_timeout.then(Instant::now),
        }
    }

    /// Copies the target's authority into `Host`, which it outranks.
    pub(in crate::http) fn settle_target(&mut self) -> Result<(), InvalidHeaderValue> {
        let Request { target, headers, .. } = &mut self.request;
        if let Some(authority) = target.authority() {
            self.host = authority.try_into()?;
        } else if let Some(host) = headers.get(&header::HOST) {
            self.host = host.try_into()?;
            return Ok(());
        }
        headers.insert(header::HOST, self.host.clone());
        Ok(())
    }

    pub(in crate::http) fn path(&self) -> &str {
        self.request.target.path()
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
        headers::rewrite_request(&mut self.request.headers, summary, &self.host, client, upgrade);
        // A server ignores this header in HTTP/1.0 (RFC 9110, section 10.1.1), but the pod is sent a later version.
        if summary.expects_continue && self.request.version == Version::HTTP_10 {
            self.request.headers.remove(&header::EXPECT);
        }
    }

    /// Returns whether it is safe, and possible, to send the request a second time.
    pub(super) fn is_repeatable(&self) -> bool {
        self.request.method.is_idempotent() && self.body.is_complete()
    }

    /// Returns the body to send. With `keeping`, it may be possible to send it again.
    pub(super) fn begin_attempt(&mut self, keeping: bool) -> Option<RequestBody> {
        if let Some(since) = &mut self.grpc_timeout_since
            && let Some(waited) = Some(since.elapsed()).filter(|waited| *waited >= NEGLIGIBLE_WAIT)
            && let Some(timeout) = self.request.headers.get(&grpc_timeout::NAME)
            && let Some(left) = grpc_timeout::shorten(timeout, waited)
        {
            self.request.headers.insert(grpc_timeout::NAME, left);
            *since += waited;
        }
        self.body.attempt(keeping)
    }

    pub(super) fn for_http1(&self, endpoint: &Endpoint) -> Cow<'_, Request> {
        let mut request = Cow::Borrowed(&self.request);
        if let Some(hop) = hop(&request.headers, endpoint) {
            request.to_mut().headers.insert(EXTERNAL_HOP, hop);
        }
        // An HTTP/1.0 client may have named no host, and later versions have to.
        if self.host.is_empty()
            && let Ok(host) = endpoint.address.to_string().try_into()
        {
            request.to_mut().headers.insert(header::HOST, host);
        }
        request
    }

    pub(super) fn for_http2(&self, endpoint: &Endpoint, tls: bool) -> Result<http::Request<()>, http::Error> {
        let Request { method, target, headers, .. } = &self.request;
        let authority = || match Authority::try_from(self.host.as_bytes()) {
            Ok(_) => self.host().to_owned(),
            Err(_) => endpoint.address.to_string(),
        };
        let mut request = http::Request::new(());
        *request.method_mut() = method.clone();
        *request.uri_mut() = target.to_uri(if tls { Scheme::HTTPS } else { Scheme::HTTP }, authority)?;
        *request.version_mut() = Version::HTTP_2;
        *request.headers_mut() = headers.to_map();
        request.headers_mut().remove(header::HOST);
        if let Some(hop) = hop(headers, endpoint) {
            request.headers_mut().insert(EXTERNAL_HOP, hop);
        }
        if self.body.is_empty() && !matches!(*method, Method::GET | Method::HEAD | Method::DELETE) {
            // Some servers answer 411 to such a request without a length.
            request.headers_mut().insert(header::CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        Ok(request)
    }
}

/// Returns the value that [`EXTERNAL_HOP`] has to be given on the way to this endpoint, if any.
fn hop(headers: &Headers, endpoint: &Endpoint) -> Option<HeaderValue> {
    if matches!(endpoint.address, Address::External { .. }) {
        return Some(headers::TO_EXTERNAL_NAME);
    }
    (endpoint.may_be_admin && !headers.contains(&EXTERNAL_HOP)).then_some(headers::TO_ADMIN_PORT)
}

impl HeaderLines for Outbound {
    fn has_line(&self, name: &HeaderName, value: Option<&str>) -> bool {
        self.request.headers.get_all(name).any(|line| value.is_none_or(|value| line == value.as_bytes()))
    }
}
