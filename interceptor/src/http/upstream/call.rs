//! One attempt to send a request on a connection, until its final response has a head.

use std::{
    future::poll_fn,
    pin::pin,
    task::{Context, Poll},
    time::Duration,
};

use http::StatusCode;
use rouse_message::Response;
use tokio::time::{Sleep, sleep};

use super::{Failure, Outbound, http1, http2};
use crate::http::request_body::BodyFault;

pub(super) enum Call<'a> {
    Http1(http1::Call<'a>),
    Http2(http2::Call<'a>),
}

pub(super) enum Unanswered {
    Failed(Failure),
    Body(BodyFault),
    TimedOut,
}

/// What a call is waiting for. Its timer starts again whenever this changes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    /// The body times its client by itself.
    Client,
    /// The pod has taken this many pieces of the body, and has this long to take another.
    PodToRead(u64, Duration),
    Response,
}

impl Call<'_> {
    /// Sends the request, and passes on interim responses until the final one. A body that has not been sent by then
    /// goes on in a task of its own.
    pub(super) async fn response(
        &mut self,
        outbound: &Outbound,
        header_timeout: Option<Duration>,
        on_interim: &mut impl FnMut(Response<()>),
    ) -> Result<Response<()>, Unanswered> {
        let mut timer = pin!(None::<Sleep>);
        let mut timed = None;
        poll_fn(|cx| {
            let sent = self.poll_send(cx, outbound).map_err(Unanswered::Body)?;
            while let Poll::Ready(response) = self.poll_head(cx, outbound).map_err(Unanswered::Failed)? {
                if !response.is_interim() {
                    return Poll::Ready(Ok(response));
                }
                if response.status == StatusCode::CONTINUE && outbound.body.note_continue() {
                    // The body has to be polled again to begin timing its client.
                    cx.waker().wake_by_ref();
                }
                on_interim(response);
                // A pod that sends an interim response is at work, and often says so to prevent a timeout.
                timed = None;
            }
            let awaited = match sent {
                Poll::Pending if !outbound.body.is_empty() => match outbound.body.held_up_by_pod() {
                    Some((pieces, limit)) => Awaited::PodToRead(pieces, limit),
                    None => Awaited::Client,
                },
                _ => Awaited::Response,
            };
            if timed.replace(awaited) != Some(awaited) {
                timer.set(match awaited {
                    Awaited::Client => None,
                    Awaited::PodToRead(_, limit) => Some(sleep(limit)),
                    Awaited::Response => header_timeout.map(sleep),
                });
            }
            match (timer.as_mut().as_pin_mut().map(|timer| timer.poll(cx)), awaited) {
                (Some(Poll::Ready(())), Awaited::Response) => Poll::Ready(Err(Unanswered::TimedOut)),
                (Some(Poll::Ready(())), _) => Poll::Ready(Err(Unanswered::Body(BodyFault::Unread))),
                _ => Poll::Pending,
            }
        })
        .await
    }

    /// Sends the request. A pod that stops taking it is no error here, because its response or the lack of one says why.
    fn poll_send(&mut self, cx: &mut Context<'_>, outbound: &Outbound) -> Poll<Result<(), BodyFault>> {
        match self {
            Self::Http1(call) => call.poll_send(cx, &outbound.account),
            Self::Http2(call) => call.poll_send(cx, &outbound.account),
        }
    }

    fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        outbound: &Outbound,
    ) -> Poll<Result<Response<()>, Failure>> {
        match self {
            Self::Http1(call) => call.poll_head(cx, outbound),
            Self::Http2(call) => call.poll_head(cx, outbound),
        }
    }

    pub(super) fn may_have_written(&self) -> bool {
        match self {
            Self::Http1(call) => call.has_written,
            Self::Http2(call) => call.may_have_written(),
        }
    }
}
