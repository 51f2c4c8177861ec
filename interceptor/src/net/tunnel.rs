//! Relays bytes both ways between a client and a pod, and passes each side's close or reset on to the other.

use std::{
    future::{poll_fn, ready},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{
    future::{Either, select},
    stream::once,
};
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::io::StreamReader;

use crate::budget::{Account, costs};

/// After one side has closed, the tunnel ends once a period of this length brings nothing from the other.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
const BUFFER_BYTES: usize = 8 * 1024;

/// Each socket comes with the bytes that have been read from it already. Returns when both directions have ended, or
/// when `account` is revoked.
pub(crate) async fn relay(
    (client, client_start): (impl AsyncRead + AsyncWrite, Bytes),
    (pod, pod_start): (impl AsyncRead + AsyncWrite, Bytes),
    account: &Arc<Account>,
) {
    let (from_client, mut to_client) = io::split(client);
    let (from_pod, mut to_pod) = io::split(pod);
    let mut from_client = StreamReader::new(once(ready(io::Result::Ok(client_start)))).chain(from_client);
    let mut from_pod = StreamReader::new(once(ready(io::Result::Ok(pod_start)))).chain(from_pod);
    let was_reset = AtomicBool::new(false);
    let upward = Pipe::new(account, &was_reset);
    let downward = Pipe::new(account, &was_reset);
    let up = pin!(upward.run(&mut from_client, &mut to_pod));
    let down = pin!(downward.run(&mut from_pod, &mut to_client));
    let both = async {
        match select(up, down).await {
            Either::Left((Ok(()), down)) => drop(select(down, pin!(downward.until_silent())).await),
            Either::Right((Ok(()), up)) => drop(select(up, pin!(upward.until_silent())).await),
            // A side that cannot be read has nothing more to deliver, and takes nothing either.
            _ => {}
        }
    };
    select(pin!(both), poll_fn(|cx| account.poll_revoked(cx))).await;
}

/// A pipe is one direction of a tunnel.
struct Pipe<'a> {
    account: &'a Arc<Account>,
    /// A socket reports a reset only once, and then reads as closed. So the pipe that meets one tells the other.
    was_reset: &'a AtomicBool,
    has_read: AtomicBool,
    is_writing: AtomicBool,
}

impl<'a> Pipe<'a> {
    fn new(account: &'a Arc<Account>, was_reset: &'a AtomicBool) -> Self {
        Self { account, was_reset, has_read: AtomicBool::new(false), is_writing: AtomicBool::new(false) }
    }

    /// Fails only if `from` does. When `to` takes no more, what it has already sent must still go the other way.
    async fn run(
        &self,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        while from.read_buf(&mut buffer).await? > 0 {
            self.has_read.store(true, Relaxed);
            self.is_writing.store(true, Relaxed);
            if let Err(error) = self.write(to, &buffer).await {
                self.was_reset.store(error.kind() == io::ErrorKind::ConnectionReset, Relaxed);
                return Ok(());
            }
            self.is_writing.store(false, Relaxed);
            buffer.clear();
        }
        if self.was_reset.load(Relaxed) {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        // A shutdown waits for the peer to take the rest, which is no silence.
        self.is_writing.store(true, Relaxed);
        let _ = to.shutdown().await;
        Ok(())
    }

    async fn write(&self, to: &mut (impl AsyncWrite + Unpin), data: &[u8]) -> io::Result<()> {
        let mut write = pin!(async {
            to.write_all(data).await?;
            to.flush().await
        });
        if futures::poll!(&mut write)?.is_pending() {
            let _backlog = self.account.charge(costs::IN_TRANSIT);
            write.await?;
        }
        Ok(())
    }

    async fn until_silent(&self) {
        loop {
            self.has_read.store(false, Relaxed);
            tokio::time::sleep(SILENCE_TIMEOUT).await;
            if !self.has_read.load(Relaxed) && !self.is_writing.load(Relaxed) {
                return;
            }
        }
    }
}
