//! Serves an HTTP/2 connection, each of whose streams can give way by itself.

use std::{cell::Cell, future::poll_fn, sync::Arc, task::Poll};

use hyper::{rt::Executor, server::conn::http2::Builder};

use super::Client;
use crate::{budget::costs, limits};

/// No connection is read while this many of its worker's streams have yet to run, and so to be admitted or refused.
const MAX_UNSTARTED: usize = 512;

thread_local! {
    static UNSTARTED: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn is_behind() -> bool {
    UNSTARTED.get() >= MAX_UNSTARTED
}

pub(super) fn builder(client: Arc<Client>) -> Builder<Streams> {
    let mut builder = Builder::new(Streams(client));
    builder
        .max_concurrent_streams(limits::MAX_STREAMS)
        .initial_stream_window_size(limits::STREAM_WINDOW)
        .initial_connection_window_size(limits::CONNECTION_WINDOW)
        .max_send_buf_size(limits::STREAM_WINDOW as usize)
        .max_header_list_size(limits::MAX_HEAD_BYTES as u32)
        .max_pending_accept_reset_streams(limits::MAX_EARLY_RESETS)
        .max_local_error_reset_streams(limits::MAX_STREAM_ERRORS);
    builder
}

/// Runs each stream until it ends or its account is revoked. Dropping its future resets the stream.
#[derive(Clone)]
pub(super) struct Streams(Arc<Client>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Streams {
    /// hyper calls this straight after it has passed us the stream's request.
    fn execute(&self, stream: F) {
        let Some(account) = self.0.charges.latest_stream() else { return };
        let mut stream = Box::pin(stream);
        UNSTARTED.set(UNSTARTED.get() + 1);
        tokio::spawn(async move {
            UNSTARTED.set(UNSTARTED.get() - 1);
            let _task = account.charge(costs::STREAM);
            // Only a revocation uses up the waker of a stream's account, so that is registered once.
            account.waker.register(&poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
            poll_fn(|cx| if account.is_revoked() { Poll::Ready(()) } else { stream.as_mut().poll(cx) }).await;
        });
    }
}
