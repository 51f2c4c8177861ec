//! A TCP relay that a test can make fail.

use std::net::SocketAddr;

use anyhow::Result;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Open,
    /// Connections stay open, but nothing passes on them ever again.
    Mute,
    /// Connections are closed, and so is each new one.
    Closed,
}

pub struct Relay {
    pub address: SocketAddr,
    mode: watch::Sender<Mode>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn start(address: SocketAddr, target: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).await?;
        let (mode, modes) = watch::channel(Mode::Open);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, target, modes.clone()));
            }
        });
        Ok(Self { address, mode, _task: AbortOnDropHandle::new(task) })
    }

    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }
}

async fn relay(mut client: TcpStream, target: SocketAddr, mut modes: watch::Receiver<Mode>) -> Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::select! {
        biased;
        _ = modes.wait_for(|mode| *mode != Mode::Open) => {}
        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return Ok(()),
    }
    modes.wait_for(|mode| *mode == Mode::Closed).await?;
    Ok(())
}
