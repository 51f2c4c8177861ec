//! The loops that accept connections on the traffic ports, as far as the budget allows.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use rouse_platform::net::Listener;
use tokio::{net::TcpStream, time::sleep};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{
    tcp,
    workers::{Load, Workers},
};
use crate::budget::{Budget, costs};

/// A loop that cannot afford another connection looks at the budget again after this long. The pause is short,
/// because a flood's refused connections close at once, and every client in the backlog waits for it.
const RETRY_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct AcceptLoops {
    budget: Arc<Budget>,
    workers: Workers,
    stall_timeout: Duration,
    stop: CancellationToken,
    loops: TaskTracker,
}

impl AcceptLoops {
    /// A connection is closed once its client has read nothing for `stall_timeout`.
    pub(crate) fn new(budget: Arc<Budget>, workers: Workers, stall_timeout: Duration) -> Self {
        Self { budget, workers, stall_timeout, stop: CancellationToken::new(), loops: TaskTracker::new() }
    }

    /// Accepts until the guard drops or all loops are closed, and has a worker run what `serve` returns for each
    /// connection.
    pub(crate) fn open<F>(
        &self,
        listener: Listener,
        serve: impl Fn(TcpStream, IpAddr, Load) -> F + Send + Sync + 'static,
    ) -> io::Result<DropGuard>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        // Accepted sockets inherit these limits.
        tcp::set_limits(listener.socket(), self.stall_timeout)?;
        let acceptor = listener.start()?;
        let budget = self.budget.clone();
        let workers = self.workers.clone();
        let stop = self.stop.child_token();
        let guard = stop.clone().drop_guard();
        self.loops.spawn(async move {
            let _descriptor = budget.open_listener();
            let has_room = || budget.unrouted.admits(costs::CONNECTION);
            let assign = |(stream, peer): (std::net::TcpStream, SocketAddr)| {
                workers.assign(stream, |stream, load| serve(stream, peer.ip().to_canonical(), load));
            };
            let next = || async {
                while !has_room() {
                    sleep(RETRY_INTERVAL).await;
                }
                acceptor.accept().await
            };
            while let Some(accepted) = stop.run_until_cancelled(next()).await {
                assign(accepted);
            }
            // Closing the listener would reset the connections that the kernel has already accepted.
            while has_room()
                && let Ok(accepted) = acceptor.try_accept()
            {
                assign(accepted);
            }
        });
        Ok(guard)
    }

    /// Returns once every listener has closed.
    pub(crate) async fn close(&self) {
        self.stop.cancel();
        self.loops.close();
        self.loops.wait().await;
    }
}
