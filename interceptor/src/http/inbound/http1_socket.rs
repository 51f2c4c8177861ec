//! A client's HTTP/1 socket, which its connection shares with whichever task reads a request's body.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use hyper::body::Frame;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rouse_message::{
    Request,
    http1::{self, Decoder, Framing},
};
use tokio::io::AsyncWrite;

use super::{BodyError, Socket};
use crate::http::wire::{ReadError, Reader, SMALL_READ, Sink};

/// This many pieces of a body that nobody wants are skipped to keep its connection, if they have arrived already.
const MAX_SKIPPED_PIECES: usize = 4;

/// The state is `None` once the connection has ended.
pub(super) struct Shared(Mutex<Option<State>>);

struct State {
    socket: Socket,
    reader: Reader,
    upload: Upload,
    /// The client has said that it sends nothing after the current request.
    is_last_request: bool,
    /// These wake the connection when the body is let go, and the body when the connection ends.
    connection_waker: Option<Waker>,
    body_waker: Option<Waker>,
}

/// How far the latest request's body has been read.
#[derive(Clone, Copy)]
enum Upload {
    Ended,
    /// The [`Body`] has yet to ask for anything.
    Unread,
    /// Nothing but the [`Body`] may read the socket.
    Reading,
    Unwanted(Decoder),
    Broken,
}

impl Shared {
    pub(super) fn new(socket: Socket, reader: Reader) -> Self {
        Self(Mutex::new(Some(State {
            socket,
            reader,
            upload: Upload::Ended,
            is_last_request: false,
            connection_waker: None,
            body_waker: None,
        })))
    }

    fn state(&self) -> io::Result<MappedMutexGuard<'_, State>> {
        MutexGuard::try_map(self.0.lock(), Option::as_mut).map_err(|_| io::ErrorKind::NotConnected.into())
    }

    /// Takes the socket away from any body that is left.
    pub(super) fn close(&self) -> Option<(Socket, Reader)> {
        let State { socket, reader, body_waker, .. } = self.0.lock().take()?;
        if let Some(waker) = body_waker {
            waker.wake();
        }
        Some((socket, reader))
    }

    /// Also returns whether any bytes are left unread.
    pub(super) fn poll_request(&self, cx: &mut Context<'_>) -> (Poll<Result<Request, ReadError>>, bool) {
        let Some(State { socket, reader, .. }) = &mut *self.0.lock() else {
            return (Poll::Ready(Err(ReadError::Closed)), false);
        };
        // A request may be held, and until then a large body is better left with the kernel.
        (reader.poll_head(cx, socket, SMALL_READ, http1::parse_request), !reader.unread().is_empty())
    }

    pub(super) fn expect_no_more(&self) {
        if let Ok(mut state) = self.state() {
            state.is_last_request = true;
        }
    }

    /// Where only the close marks the end of a response, only a reset can tell the client that it was cut short.
    pub(super) fn reset_unless_shut_down(&self) {
        if let Ok(mut state) = self.state() {
            state.socket.set_reset_on_close(true);
            // A tunnel follows its response, whatever the client has said about further requests.
            state.is_last_request = false;
        }
    }

    /// Fails if the client has left. Otherwise the task is woken when it does, unless it has sent more first.
    pub(super) fn watch_for_hang_up(&self, cx: &mut Context<'_>) -> io::Result<()> {
        let State { socket, reader, upload, connection_waker, .. } = &mut *self.state()?;
        if matches!(upload, Upload::Unread | Upload::Reading) {
            *connection_waker = Some(cx.waker().clone());
        }
        if reader.unread().is_empty() && !matches!(upload, Upload::Reading | Upload::Broken) {
            // One byte tells a hang-up from a body or the next request, which can wait in the kernel.
            return match reader.poll_more(cx, socket, 1)? {
                Poll::Ready(0) => Err(io::ErrorKind::ConnectionAborted.into()),
                _ => Ok(()),
            };
        }
        socket.update_unsent();
        Ok(())
    }

    /// Returns false if the rest of an unwanted body stands between us and the next request.
    pub(super) fn skip_unwanted_body(&self) -> bool {
        self.state().is_ok_and(|mut state| state.skip_unwanted_body())
    }

    /// Waits until the body has been let go, and returns whether another request can follow it.
    pub(super) fn poll_upload_end(&self, cx: &mut Context<'_>) -> Poll<bool> {
        let Ok(mut state) = self.state() else { return Poll::Ready(false) };
        if matches!(state.upload, Upload::Unread | Upload::Reading) {
            state.connection_waker = Some(cx.waker().clone());
            state.socket.update_unsent();
            return Poll::Pending;
        }
        Poll::Ready(state.skip_unwanted_body())
    }

    pub(super) fn poll_shutdown(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.state()?.socket).poll_shutdown(cx)
    }
}

impl State {
    fn skip_unwanted_body(&mut self) -> bool {
        if let Upload::Unwanted(mut decoder) = self.upload {
            let cx = &mut Context::from_waker(Waker::noop());
            let mut skip = || self.reader.poll_frame(cx, &mut self.socket, &mut decoder);
            let last =
                (0..MAX_SKIPPED_PIECES).map(|_| skip()).find(|it| !matches!(it, Poll::Ready(Ok(Some(_)))));
            self.upload =
                if matches!(last, Some(Poll::Ready(Ok(None)))) { Upload::Ended } else { Upload::Broken };
        }
        !matches!(self.upload, Upload::Broken)
    }

    fn let_go(&mut self, upload: Upload) {
        self.upload = upload;
        self.body_waker = None;
        if let Some(waker) = self.connection_waker.take() {
            waker.wake();
        }
    }
}

impl Sink for Shared {
    fn poll_write(
        &self,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
        is_last: bool,
    ) -> Poll<io::Result<usize>> {
        let State { socket, reader, is_last_request, .. } = &mut *self.state()?;
        if is_last && *is_last_request && reader.unread().is_empty() {
            socket.finish();
        }
        Pin::new(socket).poll_write_vectored(cx, data)
    }

    fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.state()?.socket).poll_flush(cx)
    }
}

pub(crate) struct Body {
    /// This is let go with the body's last byte, so that nothing here can touch a later request.
    shared: Option<Arc<Shared>>,
    pub(super) decoder: Decoder,
}

impl Body {
    pub(super) fn new(shared: Arc<Shared>, framing: Framing) -> Self {
        if let Ok(mut state) = shared.state() {
            state.upload = Upload::Unread;
        }
        Self { shared: Some(shared), decoder: Decoder::new(framing) }
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, BodyError>> {
        let Some(shared) = &self.shared else {
            return Poll::Ready(if self.decoder.has_ended() { Ok(None) } else { Err(BodyError::Abandoned) });
        };
        let mut guard = shared.state().map_err(|_| BodyError::Abandoned)?;
        let state = &mut *guard;
        state.upload = Upload::Reading;
        let Poll::Ready(frame) = state.reader.poll_frame(cx, &mut state.socket, &mut self.decoder) else {
            state.body_waker = Some(cx.waker().clone());
            return Poll::Pending;
        };
        state.socket.client.progress.fetch_add(1, Relaxed);
        if frame.is_err() || self.decoder.has_ended() {
            state.let_go(if frame.is_ok() { Upload::Ended } else { Upload::Broken });
            drop(guard);
            self.shared = None;
        }
        Poll::Ready(frame.map_err(|error| match error {
            ReadError::Malformed(_) => BodyError::Malformed,
            ReadError::Io(_) | ReadError::Closed => BodyError::Abandoned,
        }))
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        if let Some(Ok(mut state)) = self.shared.as_deref().map(Shared::state) {
            state.let_go(Upload::Unwanted(self.decoder));
        }
    }
}
