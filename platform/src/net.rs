//! Listening sockets.

use std::{
    future::poll_fn,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket},
    task::{Context, Poll, ready},
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::io::Interest;

use crate::settings::Value;

/// The kernel lowers this to `somaxconn`.
const BACKLOG: i32 = 65_535;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Returns keepalive settings that notice within about two minutes a peer that vanished without closing.
pub fn keepalive() -> TcpKeepalive {
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10))
}

/// Returns whether the address is one of this host's or pod's. Only those can be bound, and binding sends nothing.
pub fn is_own_address(ip: IpAddr) -> bool {
    UdpSocket::bind((ip, 0)).is_ok()
}

/// Where to listen. Without an IP address, a listener takes all addresses of both families.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ListenAddress {
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl From<u16> for ListenAddress {
    fn from(port: u16) -> Self {
        Self { ip: None, port }
    }
}

impl From<SocketAddr> for ListenAddress {
    fn from(address: SocketAddr) -> Self {
        Self { ip: Some(address.ip()), port: address.port() }
    }
}

impl Value for ListenAddress {
    fn parse(text: &str) -> Result<Self, String> {
        let parsed = match text.strip_prefix(':') {
            Some(port) => port.parse::<u16>().ok().map(Self::from),
            None => text.replace("localhost", "127.0.0.1").parse::<SocketAddr>().ok().map(Self::from),
        };
        parsed.ok_or_else(|| format!("{text:?} is not an address like :8080 or 127.0.0.1:8080"))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on port {port} for {purpose}")]
pub struct ListenError {
    purpose: &'static str,
    port: u16,
    source: io::Error,
}

/// A bound socket that belongs to no runtime yet.
#[derive(Debug)]
pub struct Listener {
    socket: Socket,
    address: SocketAddr,
}

impl Listener {
    /// Binds and listens. `purpose` names the listener in errors.
    pub fn bind(purpose: &'static str, address: impl Into<ListenAddress>) -> Result<Self, ListenError> {
        let ListenAddress { ip, port } = address.into();
        let listener = match ip {
            Some(ip) => Self::bind_ip(ip, port),
            // A node may have IPv6 switched off.
            None => Self::bind_ip(Ipv6Addr::UNSPECIFIED.into(), port)
                .or_else(|_| Self::bind_ip(Ipv4Addr::UNSPECIFIED.into(), port)),
        };
        listener.map_err(|source| ListenError { purpose, port, source })
    }

    fn bind_ip(ip: IpAddr, port: u16) -> io::Result<Self> {
        let wanted = SocketAddr::new(ip, port);
        let socket = Socket::new(Domain::for_address(wanted), Type::STREAM, None)?;
        if ip.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        // Accepted sockets inherit these options, which saves system calls on every connection.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&keepalive())?;
        socket.bind(&wanted.into())?;
        socket.listen(BACKLOG)?;
        let address = socket.local_addr()?.as_socket().unwrap_or(wanted);
        Ok(Self { socket, address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns the listening socket. Accepted sockets inherit most options that are set on it.
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    /// Hands the socket to the current runtime.
    pub fn start(self) -> io::Result<Acceptor> {
        tokio::net::TcpStream::from_std(self.socket.into()).map(Acceptor)
    }
}

/// An acceptor gives out non-blocking streams that belong to no runtime, so that each is registered only with the one
/// that serves it. That runtime then waits for the first bytes, where tokio's listener would try a read that mostly
/// finds none.
///
/// The listening socket is registered as a `TcpStream` for the sake of `try_io`, which can clear its readiness. tokio's
/// `TcpListener` has no such method, and its `AsyncFd` needs `unsafe`.
#[derive(Debug)]
pub struct Acceptor(tokio::net::TcpStream);

impl Acceptor {
    /// Accepts a connection. It retries after a failure such as a lack of descriptors, since the backlog is kept.
    pub async fn accept(&self) -> (TcpStream, SocketAddr) {
        let mut reported = false;
        loop {
            match poll_fn(|cx| self.poll_accept(cx)).await {
                Ok(accepted) => return accepted,
                Err(error) => {
                    if !std::mem::replace(&mut reported, true) {
                        tracing::warn!(%error, "cannot accept connections; retrying");
                    }
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    /// Accepts a connection without waiting. The kernel may have one that the runtime has yet to hear of.
    pub fn try_accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        loop {
            match SockRef::from(&self.0).accept() {
                Ok((socket, peer)) => {
                    let stream = TcpStream::from(socket);
                    // A connection that cannot be set up is skipped, so that the rest of the backlog is still accepted.
                    if let (Ok(()), Some(peer)) = (stream.set_nonblocking(true), peer.as_socket()) {
                        return Ok((stream, peer));
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(TcpStream, SocketAddr)>> {
        loop {
            ready!(self.0.poll_read_ready(cx))?;
            match self.0.try_io(Interest::READABLE, || self.try_accept()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                accepted => {
                    self.note_if_empty();
                    return Poll::Ready(accepted);
                }
            }
        }
    }

    /// Tells the runtime if the backlog is empty. It would otherwise learn that from an `accept` that finds nothing,
    /// for which Linux makes and frees a whole socket.
    fn note_if_empty(&self) {
        let is_empty =
            || poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) == Ok(0);
        let _ = self.0.try_io(Interest::READABLE, || {
            if is_empty() { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[tokio::test]
    async fn a_connection_is_found_before_the_runtime_has_heard_of_it()
    -> Result<(), Box<dyn std::error::Error>> {
        let listener = Listener::bind("a test", SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
        let address = listener.address();
        let acceptor = listener.start()?;
        assert!(acceptor.try_accept().is_err());
        // Nothing here awaits, so the runtime never looks at its sockets.
        let client = TcpStream::connect(address)?;
        let deadline = Instant::now() + Duration::from_secs(10);
        let mut attempts =
            std::iter::repeat_with(|| acceptor.try_accept().ok()).take_while(|_| Instant::now() < deadline);
        assert_eq!(attempts.find_map(|accepted| Some(accepted?.1)), Some(client.local_addr()?));
        Ok(())
    }

    #[tokio::test]
    async fn no_connection_is_left_in_the_backlog() -> Result<(), Box<dyn std::error::Error>> {
        let listener = Listener::bind("a test", SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
        let address = listener.address();
        let acceptor = listener.start()?;
        // The runtime hears of each batch only once, so readiness that is cleared too early strands the rest.
        for size in [1, 3, 1, 50] {
            let clients = (0..size).map(|_| TcpStream::connect(address)).collect::<io::Result<Vec<_>>>()?;
            for client in clients {
                let (_, peer) = tokio::time::timeout(Duration::from_secs(10), acceptor.accept()).await?;
                assert_eq!(peer, client.local_addr()?);
            }
        }
        Ok(())
    }
}
