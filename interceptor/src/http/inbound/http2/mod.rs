//! Serves an HTTP/2 connection, each of whose streams can give way by itself.
//!
//! This uses h2 directly, because hyper's server around it cannot send interim responses.

mod socket;

use std::{
    cell::Cell,
    future::poll_fn,
    sync::Arc,
    task::{Poll, ready},
};

use bytes::Bytes;
use h2::{
    Reason, RecvStream,
    server::{Builder, SendResponse},
};
use http::header;
use hyper::body::Body;
use rouse_message::{Request, Response, http1::declared_length};
use socket::MeteredSocket;

use super::{Client, ClientBody, Handler, Socket, date};
use crate::{
    budget::{Chunk, costs},
    http::wire::{Pipe, StreamBody},
    limits,
};

/// No connection is read while this many of its worker's streams have yet to run, and so to be admitted or refused.
const MAX_UNSTARTED: usize = 512;
/// A stream's interim responses after this many are dropped while its client is not reading.
const ASSURED_INTERIMS: usize = 2;

thread_local! {
    static UNSTARTED: Cell<usize> = const { Cell::new(0) };
}

fn is_behind() -> bool {
    UNSTARTED.get() >= MAX_UNSTARTED
}

pub(super) async fn serve(
    socket: Socket,
    unread: Bytes,
    client: &Arc<Client>,
    handler: impl Handler,
) -> Result<(), h2::Error> {
    client.begin_http2();
    let mut connection = Builder::new()
        .max_concurrent_streams(limits::MAX_STREAMS)
        .initial_window_size(limits::STREAM_WINDOW)
        .initial_connection_window_size(limits::CONNECTION_WINDOW)
        .max_send_buffer_size(limits::STREAM_WINDOW as usize)
        .max_header_list_size(limits::MAX_HEAD_BYTES as u32)
        .max_pending_accept_reset_streams(limits::MAX_EARLY_RESETS)
        .max_local_error_reset_streams(Some(limits::MAX_STREAM_ERRORS))
        .handshake(MeteredSocket::new(socket, unread))
        .await?;
    let mut is_closing = false;
    poll_fn(|cx| {
        if client.is_told_to_close() && !std::mem::replace(&mut is_closing, true) {
            connection.graceful_shutdown();
        }
        while let Some((request, respond)) = ready!(connection.poll_accept(cx)?) {
            spawn_stream(client, handler.clone(), request, respond);
        }
        Poll::Ready(Ok(()))
    })
    .await
}

/// Runs a stream until it ends or its account is revoked. Dropping its handles resets it.
fn spawn_stream(
    client: &Arc<Client>,
    handler: impl Handler,
    request: http::Request<RecvStream>,
    mut respond: SendResponse<Chunk>,
) {
    let (head, stream) = request.into_parts();
    let request = Request::from(head);
    let length = declared_length(&request.headers);
    let body = Some(StreamBody::new(stream, length.unwrap_or_default())).filter(|body| !body.has_ended());
    let active = client.begin_request(&request, length.err());
    let number = active.number;
    let account = active.account().clone();
    let client = client.clone();
    let mut response = Box::pin(handler.handle(active, request, body.map(ClientBody::Http2)));
    UNSTARTED.set(UNSTARTED.get() + 1);
    tokio::spawn(async move {
        UNSTARTED.set(UNSTARTED.get() - 1);
        // A stream pays only from here, or a burst that is about to be refused would crowd out other namespaces.
        let _task = account.charge(costs::STREAM);
        // Only a revocation uses up the waker of a stream's account, so that is registered once.
        account.waker.register(&poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        let mut interims = 0;
        let mut pipe = {
            let answered = poll_fn(|cx| {
                if account.is_revoked() {
                    return Poll::Ready(None);
                }
                let polled = response.as_mut().poll(cx);
                for interim in client.interims.take(number) {
                    interims += 1;
                    if interims <= ASSURED_INTERIMS || !client.charges.is_blocked() {
                        client.charges.queue_head(interim.charge.bytes());
                        // A stream that has failed shows that below.
                        let _ = respond.send_informational(interim.response.into());
                    }
                }
                match polled {
                    Poll::Pending => respond.poll_reset(cx).map(|_| None),
                    ready => ready.map(Some),
                }
            });
            send_head(answered.await?, &mut respond)?
        };
        drop(response);
        poll_fn(|cx| {
            if account.is_revoked() {
                Poll::Ready(None)
            } else {
                pipe.poll_send(cx, &account).map(Result::ok)
            }
        })
        .await
    });
}

/// Returns the pipe for the response's body, if there is one to send.
fn send_head<B: Body<Data = Bytes, Error: std::error::Error + 'static> + Unpin>(
    response: Response<B>,
    respond: &mut SendResponse<Chunk>,
) -> Option<Pipe<B>> {
    let (mut head, body) = response.into_parts();
    date::add_if_missing(&mut head.headers);
    let is_empty = body.is_end_stream();
    if !is_empty
        && let Some(length) = body.size_hint().exact()
        && !head.headers.contains(&header::CONTENT_LENGTH)
    {
        head.headers.append(header::CONTENT_LENGTH, length.into());
    }
    let stream = respond.send_response(head.into(), is_empty);
    let stream = stream.inspect_err(|_| respond.send_reset(Reason::INTERNAL_ERROR)).ok()?;
    (!is_empty).then(|| Pipe::new(body, stream, Reason::INTERNAL_ERROR))
}
