//! Has hyper read bytes from memory, with our own limits and tolerances.

use std::{
    cell::RefCell,
    io,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use futures::future::{Either, select};
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::{
    body::Incoming,
    client,
    rt::{Read, ReadBufCursor, Write},
    server,
    service::service_fn,
};
use rouse_message::{MAX_HEAD_BYTES, MAX_HEADERS};

use super::Message;

/// No input needs this many polls, so a future that does is stuck.
const MAX_POLLS: usize = 1_000_000;

/// This peer sends its bytes and closes. What it is sent goes nowhere.
struct Peer {
    unread: Bytes,
    awaits_request: bool,
}

impl Read for Peer {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if self.awaits_request {
            return Poll::Pending;
        }
        let length = buffer.remaining().min(self.unread.len());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl Write for Peer {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.awaits_request = false;
        Poll::Ready(Ok(data.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

fn run<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    let poll = |_| match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    };
    (0..MAX_POLLS).find_map(poll).expect("hyper is stuck")
}

/// Returns the requests that arrived whole.
pub(super) fn requests(input: &[u8]) -> Vec<Message> {
    let messages = RefCell::new(Vec::new());
    let service = service_fn(async |request: Request<Incoming>| {
        let method = request.method().to_string();
        let body = request.into_body().collect().await?.to_bytes();
        messages.borrow_mut().push((method, body.into()));
        Ok::<_, hyper::Error>(Response::new(Empty::<Bytes>::new()))
    });
    let connection = server::conn::http1::Builder::new()
        .half_close(true)
        .allow_multiple_spaces_in_request_line_delimiters(true)
        .max_headers(MAX_HEADERS)
        .max_header_size(MAX_HEAD_BYTES)
        .header_read_timeout(None)
        .serve_connection(Peer { unread: Bytes::copy_from_slice(input), awaits_request: false }, service);
    let _ = run(connection);
    messages.into_inner()
}

/// Returns the final response to a GET, if it arrived whole.
pub(super) fn response(input: &[u8]) -> Option<Message> {
    run(async {
        let (mut sender, connection) = client::conn::http1::Builder::new()
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .max_headers(MAX_HEADERS)
            .max_header_size(MAX_HEAD_BYTES)
            .handshake(Peer { unread: Bytes::copy_from_slice(input), awaits_request: true })
            .await
            .ok()?;
        let message = pin!(async {
            let response = sender.send_request(Request::new(Empty::<Bytes>::new())).await.ok()?;
            let status = response.status().as_str().into();
            Some((status, response.into_body().collect().await.ok()?.to_bytes().into()))
        });
        match select(message, connection).await {
            Either::Left((message, _)) => message,
            Either::Right((_, message)) => message.await,
        }
    })
}
