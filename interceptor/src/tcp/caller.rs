//! A TCP connection as the gate sees it.

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use futures::FutureExt;
use rouse_api::crd::Wake;
use rustix::io::ioctl_fionread;
use tokio::{io::Interest, net::TcpStream, time::sleep};

use crate::{
    budget::{Account, Budget, Cost, costs},
    gate::{AffinityKey, Caller, HoldRequest, Substitutes},
    limits::RECEIVE_BUFFER,
};

/// The cost of a held connection has room for this much of what its client has sent.
const FIRST_BYTES: u64 = 8 * 1024;
/// Nothing wakes a task when more arrives on a socket that it does not read, so it looks this often.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct TcpCaller<'a> {
    pub(super) client: &'a TcpStream,
    pub(super) peer: IpAddr,
    pub(super) port: u16,
    pub(super) account: &'a Arc<Account>,
    pub(super) budget: &'a Budget,
}

pub(super) struct HungUp;

pub(super) fn describe(peer: IpAddr, port: u16) -> Wake {
    Wake::now("TCP".into(), format!(":{port}"), String::new(), peer)
}

impl Caller for TcpCaller<'_> {
    type Substitute = Infallible;
    type Error = HungUp;

    fn affinity_key(&self) -> AffinityKey {
        AffinityKey::of(self.peer)
    }

    fn describe(&self) -> Wake {
        describe(self.peer, self.port)
    }

    fn substitutes(&self) -> Substitutes<Infallible> {
        Substitutes { at_once: None, after: None, when_full: None }
    }

    fn prepare_for_hold(&self) -> HoldRequest<'_, HungUp> {
        let namespace = self.account.share().namespace.clone();
        let read_ahead = Some(self.watch(namespace).boxed());
        HoldRequest { cost: costs::RELAYED, account: self.account, read_ahead, shared_connection: None }
    }
}

impl TcpCaller<'_> {
    /// Fails if the client resets, or closes without a word. One that has sent something and closed may still be
    /// waiting for the answer. Returns if the hold has no room for what the kernel keeps of the client's bytes.
    async fn watch(&self, namespace: Arc<str>) -> Result<(), HungUp> {
        if !matches!(self.client.peek(&mut [0]).await, Ok(1..)) {
            return Err(HungUp);
        }
        let outgrown = async {
            while ioctl_fionread(self.client).is_ok_and(|queued| queued <= FIRST_BYTES) {
                sleep(CHECK_INTERVAL).await;
            }
            let buffer = Cost { bytes: RECEIVE_BUFFER, descriptors: 0 };
            if let Some(mut reservation) = self.budget.hold.reserve(&namespace, buffer) {
                reservation.revoked().await;
            }
        };
        tokio::select! {
            _ = self.client.ready(Interest::ERROR) => Err(HungUp),
            () = outgrown => Ok(()),
        }
    }
}
