//! An HTTP/1 connection to a pod. It has no task of its own, and is driven by the request that uses it.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use futures::FutureExt;
use http::{StatusCode, header};
use hyper::body::Frame;
use parking_lot::Mutex;
use rouse_message::{
    Request, Response,
    http1::{self, Decoder, Framing},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::coop::unconstrained,
    time::{Instant, timeout},
};

use super::{
    Failure, Outbound,
    late_upload::{LateUpload, spawn_on_drop},
};
use crate::{
    budget::{Account, costs},
    http::{
        request_body::{BodyFault, LAST_PIECE_TIMEOUT, RequestBody},
        wire::{LARGE_READ, Outbox, ReadError, Reader, Sink, WriteError, Writer},
    },
};

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// The socket is shared with the task of an upload that outlasts its response's head.
struct Socket(Mutex<Box<dyn Io>>);

impl Sink for Socket {
    fn poll_write(&self, cx: &mut Context<'_>, data: &[IoSlice<'_>], _: bool) -> Poll<io::Result<usize>> {
        Pin::new(&mut **self.0.lock()).poll_write_vectored(cx, data)
    }

    fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut **self.0.lock()).poll_flush(cx)
    }
}

/// An HTTP/1 connection takes one request at a time.
pub(super) struct Exclusive {
    socket: Arc<Socket>,
    reader: Reader,
    /// This is for the body of the latest response.
    pub(super) decoder: Decoder,
    upload: Option<LateUpload>,
    /// The latest request had a body and has been answered, so the pod may still be reading that.
    has_answered_upload: bool,
    /// The pod may have skipped a body, and then take that for another request.
    may_have_skipped_body: bool,
    /// The pod lets another request follow, and nothing has gone wrong.
    pub(super) keeps_alive: bool,
    pub(super) opened: Instant,
}

impl Drop for Exclusive {
    /// A socket that is dropped with bytes unsent is reset, so after a whole response an upload gets time to arrive.
    fn drop(&mut self) {
        if !self.has_answered_upload || !self.decoder.has_ended() {
            return;
        }
        let upload = self.upload.take();
        let socket = self.socket.clone();
        let account = self.account().clone();
        spawn_on_drop(async move {
            if let Some(upload) = upload
                && !upload.finish().await
            {
                return;
            }
            let _unsent = account.charge(costs::UNSENT);
            let shutdown = poll_fn(|cx| Pin::new(&mut **socket.0.lock()).poll_shutdown(cx));
            let _ = timeout(LAST_PIECE_TIMEOUT, shutdown).await;
        });
    }
}

/// Returns whether the pod took the whole request. A write that fails is no fault of the body's, because the pod may
/// have answered first, as with a 413.
fn judge_write(sent: Result<(), WriteError<BodyFault>>) -> Result<bool, BodyFault> {
    match sent {
        Ok(()) => Ok(true),
        Err(WriteError::Io(_)) => Ok(false),
        Err(WriteError::Framing(_)) => Err(BodyFault::Malformed),
        Err(WriteError::Body(fault)) => Err(fault),
    }
}

impl Exclusive {
    pub(super) fn new(io: Box<dyn Io>, account: &Arc<Account>) -> Self {
        Self {
            socket: Arc::new(Socket(Mutex::new(io))),
            reader: Reader::new(account),
            decoder: Decoder::default(),
            upload: None,
            has_answered_upload: false,
            may_have_skipped_body: false,
            keeps_alive: true,
            opened: Instant::now(),
        }
    }

    pub(super) fn account(&self) -> &Arc<Account> {
        self.reader.account()
    }

    /// Returns whether another client's request may follow. It must never get a response that was meant for a body.
    pub(super) fn is_shareable(&self) -> bool {
        self.is_reusable() && !self.may_have_skipped_body
    }

    /// Returns whether the last exchange has ended cleanly, with no bytes beyond its response.
    fn is_reusable(&self) -> bool {
        self.keeps_alive
            && self.decoder.has_ended()
            && self.reader.unread().is_empty()
            && !self.account().is_revoked()
    }

    /// Returns whether the connection can take a request. A pod that has sent anything since its last response has
    /// closed, or is out of step. This makes no system call unless the runtime has heard from the socket.
    pub(super) fn is_ready(&mut self) -> bool {
        let read = poll_fn(|cx| self.reader.poll_more(cx, &mut *self.socket.0.lock(), 1));
        let is_silent = unconstrained(read).poll_unpin(&mut Context::from_waker(Waker::noop())).is_pending();
        is_silent && self.is_reusable() && self.upload.is_none()
    }

    /// Is ready once no upload is going on.
    pub(super) fn poll_upload(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BodyFault>> {
        let Some(upload) = &mut self.upload else { return Poll::Ready(Ok(())) };
        let sent = ready!(upload.poll(cx));
        self.upload = None;
        Poll::Ready(self.note_sent(sent))
    }

    fn note_sent(&mut self, sent: Result<bool, BodyFault>) -> Result<(), BodyFault> {
        self.keeps_alive &= matches!(sent, Ok(true));
        sent.map(drop)
    }

    pub(super) fn call(&mut self, request: &Request, body: Option<RequestBody>) -> Call<'_> {
        self.has_answered_upload = false;
        self.may_have_skipped_body = body.is_some() && request.headers.contains(&header::EXPECT);
        let mut outbox = Outbox::default();
        let encoder = http1::write_request(
            outbox.buffer(),
            request,
            body.as_ref().map_or(Some(0), RequestBody::length),
        );
        Call {
            connection: self,
            writer: Some(Writer::new(outbox, encoder, body)),
            has_written: false,
            must_yield: false,
        }
    }

    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        let polled = self.reader.poll_frame(cx, &mut *self.socket.0.lock(), &mut self.decoder)?;
        if polled.is_pending() {
            // The pod would wait for ever for the rest of an upload that has broken off.
            let _ = self.poll_upload(cx).map_err(Failure::Upload)?;
        }
        polled.map(Ok)
    }

    /// Returns the socket after a 101, and the bytes that have been read from it beyond that response.
    pub(super) fn into_tunnel(mut self) -> Option<(Box<dyn Io>, Bytes)> {
        self.has_answered_upload = false;
        let socket = self.socket.clone();
        let unread = Bytes::copy_from_slice(self.reader.unread());
        drop(self);
        Some((Arc::into_inner(socket)?.0.into_inner(), unread))
    }
}

pub(super) struct Call<'a> {
    connection: &'a mut Exclusive,
    writer: Option<Writer<RequestBody>>,
    pub(super) has_written: bool,
    /// An interim response has just been read, and the server has to get a turn to pass it on.
    must_yield: bool,
}

impl Call<'_> {
    pub(super) fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        account: &Arc<Account>,
    ) -> Poll<Result<(), BodyFault>> {
        let Some(writer) = &mut self.writer else { return Poll::Ready(Ok(())) };
        let polled = writer.poll_send(cx, &*self.connection.socket, account);
        self.has_written = writer.has_written();
        let sent = ready!(polled);
        self.writer = None;
        Poll::Ready(self.connection.note_sent(judge_write(sent)))
    }

    pub(super) fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        outbound: &Outbound,
    ) -> Poll<Result<Response<()>, Failure>> {
        if std::mem::take(&mut self.must_yield) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let connection = &mut *self.connection;
        let polled = connection.reader.poll_head(
            cx,
            &mut *connection.socket.0.lock(),
            LARGE_READ,
            http1::parse_response,
        );
        let response = ready!(polled).map_err(|error| match error {
            ReadError::Io(_) | ReadError::Closed if !connection.reader.unread().is_empty() => {
                Failure::CutHead
            }
            other => other.into(),
        })?;
        if response.is_interim() {
            connection.may_have_skipped_body &= response.status != StatusCode::CONTINUE;
            self.must_yield = true;
            return Poll::Ready(Ok(response.map(drop)));
        }
        let framing = Framing::of_response(&outbound.request.method, &response)?;
        if let Some(mut writer) = self.writer.take() {
            if response.status == StatusCode::SWITCHING_PROTOCOLS {
                return Poll::Ready(Err(Failure::EarlySwitch));
            }
            let socket = connection.socket.clone();
            let account = outbound.account.clone();
            let send = poll_fn(move |cx| writer.poll_send(cx, &*socket, &account).map(judge_write));
            connection.upload = Some(LateUpload::spawn(outbound.body.progress(), send));
            connection.may_have_skipped_body = true;
        }
        connection.decoder = Decoder::new(framing);
        connection.has_answered_upload = !outbound.body.is_empty();
        connection.keeps_alive &=
            framing != Framing::UntilClose && http1::keeps_alive(response.body, &response.headers);
        Poll::Ready(Ok(response.map(drop)))
    }
}
