//! Serves an HTTP/1 connection, one request after another.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, Version, header};
use hyper::body::Body as HttpBody;
use rouse_message::{
    Request, Response,
    http1::{self, Framing},
};

use super::{
    Client, ClientBody, Handler, Socket, date,
    http1_socket::{Body, Shared},
};
use crate::http::wire::{Outbox, ReadError, Reader, WriteError, Writer};

/// Dropping this closes the socket, even if another task still has a request's body.
pub(super) struct Connection(Arc<Shared>);

/// What a response has to know about its request.
struct Asked {
    number: usize,
    method: Method,
    version: Version,
    keeps_alive: bool,
}

impl Connection {
    pub(super) fn new(socket: Socket, reader: Reader) -> Self {
        Self(Arc::new(Shared::new(socket, reader)))
    }

    pub(super) fn into_parts(self) -> Option<(Socket, Reader)> {
        self.0.close()
    }

    /// Returns the body of a response that has switched protocols, or `None` once the connection is to be closed.
    pub(super) async fn serve<H: Handler>(
        &self,
        client: &Arc<Client>,
        handler: H,
    ) -> io::Result<Option<H::Body>> {
        loop {
            let (asked, mut response) = match poll_fn(|cx| self.poll_request(cx, client)).await {
                Ok(Some(request)) => self.begin(client, handler.clone(), request),
                Ok(None) | Err(ReadError::Closed) => break,
                Err(ReadError::Io(error)) => return Err(error),
                Err(ReadError::Malformed(error)) => {
                    return Box::pin(self.refuse(client, error)).await.map(|()| None);
                }
            };
            let mut outbox = Outbox::default();
            let (mut writer, next) = {
                let response = poll_fn(|cx| {
                    let polled = response.as_mut().poll(cx);
                    if polled.is_ready() {
                        asked.write_interims(client, &mut outbox);
                    } else {
                        while outbox.poll_drain(cx, &*self.0, &client.account, false)?.is_ready()
                            && asked.write_interims(client, &mut outbox)
                        {}
                        self.0.watch_for_hang_up(cx)?;
                    }
                    polled.map(io::Result::Ok)
                });
                self.prepare(client, &asked, response.await?, outbox)
            };
            drop(response);
            poll_fn(|cx| {
                let polled = writer.poll_send(cx, &*self.0, &client.account);
                if polled.is_pending() && writer.awaits_body() {
                    self.0.watch_for_hang_up(cx)?;
                }
                polled.map_err(|error| match error {
                    WriteError::Io(error) => error,
                    other => io::Error::other(other),
                })
            })
            .await?;
            match next {
                Next::Request if poll_fn(|cx| self.0.poll_upload_end(cx)).await => {}
                Next::Request | Next::Close => break,
                Next::Tunnel(body) => return Ok(Some(*body)),
            }
        }
        poll_fn(|cx| self.0.poll_shutdown(cx)).await?;
        // A pod may have answered before it has read the whole of an upload.
        poll_fn(|cx| self.0.poll_upload_end(cx)).await;
        Ok(None)
    }

    /// Returns `None` if the connection has been told to close, and no request has begun to arrive.
    fn poll_request(
        &self,
        cx: &mut Context<'_>,
        client: &Client,
    ) -> Poll<Result<Option<Request>, ReadError>> {
        let (polled, has_unread) = self.0.poll_request(cx);
        client.is_mid_head.store(polled.is_pending() && has_unread, Relaxed);
        match polled {
            Poll::Pending if !has_unread && client.is_told_to_close() => Poll::Ready(Ok(None)),
            polled => polled.map_ok(Some),
        }
    }

    /// The future is boxed, so that an idle connection carries no room for it.
    fn begin<H: Handler>(
        &self,
        client: &Arc<Client>,
        handler: H,
        request: Request,
    ) -> (Asked, Pin<Box<impl Future<Output = Response<H::Body>> + use<H>>>) {
        let framing = Framing::of_request(&request);
        let active = client.begin_request(&request, framing.err());
        let keeps_alive = http1::keeps_alive(request.version, &request.headers);
        let body = match framing {
            Ok(Framing::Length(0)) if !keeps_alive => {
                self.0.expect_no_more();
                None
            }
            Ok(Framing::Length(0)) | Err(_) => None,
            Ok(framing) => Some(ClientBody::Http1(Body::new(self.0.clone(), framing))),
        };
        let asked = Asked {
            number: active.number,
            method: request.method.clone(),
            version: request.version,
            // Where a request's length is in doubt, so is the start of the next.
            keeps_alive: keeps_alive && framing.is_ok(),
        };
        (asked, Box::pin(handler.handle(active, request, body)))
    }

    /// Chooses a response's framing and what follows it, and writes its head to the outbox.
    fn prepare<B: HttpBody<Data = Bytes> + Unpin>(
        &self,
        client: &Client,
        asked: &Asked,
        response: Response<B>,
        mut outbox: Outbox,
    ) -> (Writer<B>, Next<B>) {
        let (mut head, body) = response.into_parts();
        date::add_if_missing(&mut head.headers);
        let is_tunnel = head.status == StatusCode::SWITCHING_PROTOCOLS;
        let framing = match body.size_hint().exact() {
            _ if Framing::is_bodiless(&asked.method, head.status) => Framing::Bodiless,
            Some(length) => Framing::Length(length),
            None if asked.version == Version::HTTP_10 => Framing::UntilClose,
            None => Framing::Chunked,
        };
        let ends_with_close = is_tunnel || framing == Framing::UntilClose;
        if ends_with_close {
            self.0.reset_unless_shut_down();
        }
        let stays_open =
            asked.keeps_alive && !ends_with_close && !client.is_closing() && self.0.skip_unwanted_body();
        if !stays_open && !is_tunnel {
            head.headers.append(header::CONNECTION, HeaderValue::from_static("close"));
        } else if asked.version == Version::HTTP_10 {
            head.headers.append(header::CONNECTION, HeaderValue::from_static("keep-alive"));
        }
        let encoder = http1::write_response(outbox.buffer(), asked.version, &head, framing);
        if is_tunnel {
            return (Writer::new(outbox, encoder, None), Next::Tunnel(Box::new(body)));
        }
        let writer = Writer::new(outbox, encoder, (framing != Framing::Bodiless).then_some(body));
        (writer, if stays_open { Next::Request } else { Next::Close })
    }

    /// Answers bytes that are no request.
    async fn refuse(&self, client: &Client, error: http1::Error) -> io::Result<()> {
        client.server.telemetry.unparsable(error.status());
        let mut response = Response::new(error.status(), ());
        response.headers.append(header::CONNECTION, HeaderValue::from_static("close"));
        date::add_if_missing(&mut response.headers);
        let mut outbox = Outbox::default();
        http1::write_response(outbox.buffer(), Version::HTTP_11, &response, Framing::Length(0));
        poll_fn(|cx| outbox.poll_drain(cx, &*self.0, &client.account, false)).await?;
        Err(io::Error::other(error))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// What follows a response on its connection.
enum Next<B> {
    Request,
    Close,
    Tunnel(Box<B>),
}

impl Asked {
    /// Returns whether the outbox has anything to write. HTTP/1.0 has no interim responses, so they are dropped there.
    fn write_interims(&self, client: &Client, outbox: &mut Outbox) -> bool {
        for interim in client.interims.take(self.number) {
            if self.version == Version::HTTP_11 {
                http1::write_response(outbox.buffer(), self.version, &interim.response, Framing::Bodiless);
            }
        }
        !outbox.is_empty()
    }
}
