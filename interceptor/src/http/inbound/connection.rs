//! Opens a client's connection, and hands it to the server for its version of HTTP.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::Poll,
};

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
        let opened = until(&client, Shutdown::Graceful, pin!(self.open(stream, &client, registration))).await;
        let Some(opened) = opened else { return };
        let (socket, reader) = match opened {
            Ok(opened) => opened,
            Err(error) => {
                return tracing::debug!(target: DETAIL, client = %client.peer().ip, %error, "handshake failed");
            }
        };
        if reader.unread().starts_with(HTTP2_PREFACE) {
            // This future is boxed, as are the others that few connections need, or all would carry room for it.
            let mut serve = Box::pin(http2::serve(socket, reader.into_unread(), &client, handler));
            if let Some(Err(error)) = until(&client, Shutdown::Abort, serve.as_mut()).await {
                tracing::debug!(target: DETAIL, client = %client.peer().ip, %error, "connection failed");
            }
            return;
        }
        let connection = http1::Connection::new(socket, reader);
        let ended = until(&client, Shutdown::Abort, pin!(connection.serve(&client, handler))).await;
        match ended {
            Some(Ok(Some(body))) => {
                let Some((socket, reader)) = connection.into_parts() else { return };
                Box::pin(H::tunnel(body, socket, reader.into_unread())).await;
            }
            Some(Err(error)) => {
                tracing::debug!(target: DETAIL, client = %client.peer().ip, %error, "connection failed");
            }
            Some(Ok(None)) | None => {}
        }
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
