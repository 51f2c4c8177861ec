//! Limits the connections to one port. The peer that has most gives way, so that it cannot shut out a probe.

use std::{
    collections::{HashMap, VecDeque},
    net::IpAddr,
};

use tokio::task::{AbortHandle, JoinSet};

pub(super) struct Connections {
    limit: usize,
    tasks: JoinSet<()>,
    /// The oldest connection comes first.
    open: VecDeque<(IpAddr, AbortHandle)>,
}

impl Connections {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, tasks: JoinSet::new(), open: VecDeque::new() }
    }

    pub(super) fn spawn(&mut self, peer: IpAddr, connection: impl Future<Output = ()> + Send + 'static) {
        self.open.retain(|(_, task)| !task.is_finished());
        if self.open.len() >= self.limit {
            self.close_oldest_of_largest_peer();
        }
        self.open.push_back((peer, self.tasks.spawn(connection)));
    }

    /// Returns `None` if no connection is open. This is cancel-safe.
    pub(super) async fn next_closed(&mut self) -> Option<()> {
        self.tasks.join_next().await.map(drop)
    }

    fn close_oldest_of_largest_peer(&mut self) {
        let mut counts = HashMap::<IpAddr, usize>::new();
        for (peer, _) in &self.open {
            *counts.entry(*peer).or_default() += 1;
        }
        let most = counts.values().max();
        let oldest = self.open.iter().position(|(peer, _)| counts.get(peer) == most);
        if let Some((_, task)) = oldest.and_then(|index| self.open.remove(index)) {
            task.abort();
        }
    }
}
