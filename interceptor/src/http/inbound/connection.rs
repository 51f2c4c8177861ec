//! Opens a client's connection, and hands it to the server for its version of HTTP.

use std::{
    fmt::Display,
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::Poll,
};

use futures::future::Either;
use rouse_platform::telemetry::logging::DETAIL;
use tokio::net::TcpStream;

use super::{
    Handler,
    client::{Client, Shutdown},
    http1, http2,
    socket::{Io, Socket},
    supervisor::Registration,
};
use crate::{
    http::wire::{Reader, SMALL_READ},
    net::{ServerTls, Tcp, proxy_protocol},
};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// These are one listener's settings.
pub(crate) struct Protocols {
    pub(crate) tls: Option<ServerTls>,
    /// A trusted peer may begin with a header of the PROXY protocol.
    pub(crate) takes_proxy_header: bool,
}

impl Protocols {
    pub(crate) async fn serve<H: Handler>(
        self: Arc<Self>,
        stream: TcpStream,
        client: Arc<Client>,
        registration: Registration,
        handler: H,
    ) {
        // What the opening leaves behind stays in this block, or an idle connection would carry room for it.
        let server = {
            let opened =
                until(&client, Shutdown::Graceful, pin!(self.open(stream, &client, registration))).await;
            match opened {
                None => return,
                Some(Err(error)) => return log_failure(&client, "handshake failed", &error),
                Some(Ok((socket, reader)))
                    if socket.has_negotiated_http2() || reader.unread().starts_with(HTTP2_PREFACE) =>
                {
                    // This future is boxed, as are the others that few connections need, for the same reason.
                    Either::Left(Box::pin(http2::serve(socket, reader.into_unread(), &client, handler)))
                }
                Some(Ok((socket, reader))) => {
                    Either::Right((http1::Connection::new(socket, reader), handler))
                }
            }
        };
        let tunnel = match server {
            Either::Left(mut serve) => {
                if let Some(Err(error)) = until(&client, Shutdown::Abort, serve.as_mut()).await {
                    log_failure(&client, "connection failed", &error);
                }
                return;
            }
            Either::Right((connection, handler)) => {
                let ended = until(&client, Shutdown::Abort, pin!(connection.serve(&client, handler))).await;
                let ended = ended
                    .unwrap_or(Ok(None))
                    .inspect_err(|error| log_failure(&client, "connection failed", error));
                let (Ok(Some(body)), Some((socket, reader))) = (ended, connection.into_parts()) else {
                    return;
                };
                Box::pin(H::tunnel(body, socket, reader.into_unread()))
            }
        };
        tunnel.await;
    }

    /// Returns once the reader has enough bytes to tell the version of HTTP.
    async fn open(
        &self,
        stream: TcpStream,
        client: &Arc<Client>,
        registration: Registration,
    ) -> io::Result<(Socket, Reader)> {
        let mut stream = Tcp::new(stream);
        if self.takes_proxy_header
            && client.peer().is_trusted
            && let Some(source) = Box::pin(proxy_protocol::read_source(&mut stream)).await?
        {
            client.set_proxied(source);
        }
        let io: Box<dyn Io> = match &self.tls {
            Some(tls) => Box::new(Box::pin(tls.accept(stream, &client.account)).await?),
            None => Box::new(stream),
        };
        let mut socket = Socket::new(io, client.clone(), registration);
        let mut reader = Reader::new(&client.account);
        while reader.unread().len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(reader.unread()) {
            if poll_fn(|cx| reader.poll_more(cx, &mut socket, SMALL_READ)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok((socket, reader))
    }
}

fn log_failure(client: &Client, what: &str, error: &dyn Display) {
    tracing::debug!(target: DETAIL, client = %client.peer().ip, %error, "{what}");
}

/// Runs `work` until the connection is told to shut down in at least this way. Any such order wakes `work` too.
fn until<T>(
    client: &Client,
    shutdown: Shutdown,
    mut work: Pin<&mut impl Future<Output = T>>,
) -> impl Future<Output = Option<T>> {
    poll_fn(move |cx| match client.poll_shutdown(cx) {
        Some(Shutdown::Abort) => Poll::Ready(None),
        ordered => match work.as_mut().poll(cx) {
            Poll::Pending if ordered == Some(shutdown) => Poll::Ready(None),
            polled => polled.map(Some),
        },
    })
}
