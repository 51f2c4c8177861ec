//! Connects to an interceptor's admin port.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use hyper_util::rt::TokioIo;
use rouse_platform::tls::mutual::{Mutual, Peer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint, Error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn channel(address: SocketAddr, mutual: Option<Arc<Mutual>>) -> Result<Channel, Error> {
    let connector = tower::service_fn(move |_| {
        let mutual = mutual.clone();
        async move { connect(address, mutual.as_deref()).await.map(TokioIo::new) }
    });
    Endpoint::try_from(format!("http://{address}"))?.connect_with_connector(connector).await
}

async fn connect(
    address: SocketAddr,
    mutual: Option<&Mutual>,
) -> io::Result<impl AsyncRead + AsyncWrite + use<>> {
    if let Some(mutual) = mutual {
        match mutual.connect(plain(address).await?, Peer::Interceptor).await {
            Ok(stream) => return Ok(Either::Right(stream)),
            // The interceptor may have started before mutual TLS was turned on.
            Err(_) if mutual.permissive => {}
            Err(error) => return Err(error),
        }
    }
    Ok(Either::Left(plain(address).await?))
}

async fn plain(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}
