//! Asks each ready interceptor which attached ports it listens on, and hands the answers to the store.
//!
//! Trying a port would wake its app, and would not show which Service the interceptor takes it for.

use std::{io, net::SocketAddr, time::Duration};

use futures::future::join_all;
use rouse_api::attach::listener_id;
use rouse_platform::{endpoint::LISTENERS_PATH, json_client::get_json};
use tokio::{net::TcpStream, time::timeout};

use crate::{
    model::{AttachEvent, Change, Event, Key, Kind, Listeners, PodId, is_ready, pod_id},
    store::Store,
    write::{Failure, Outcome},
};

/// An interceptor that lacks a port is asked again after this long.
const RETRY: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ANSWER_BYTES: usize = 1 << 20;

pub(crate) fn concerns(change: &Change, _: &Store) -> Vec<Key> {
    match change {
        Change::Resync | Change::Record | Change::Admin(Kind::EndpointSlice) => vec![Key::Listeners],
        _ => Vec::new(),
    }
}

pub(crate) struct Plan {
    wanted: Vec<u64>,
    /// These pods are known to have every port.
    complete: Vec<(PodId, Listeners)>,
    to_ask: Vec<(PodId, SocketAddr)>,
}

/// Returns `None` if there is nobody to ask.
pub(crate) fn plan(store: &Store) -> Option<Plan> {
    let attachments = &store.attachments;
    let ids = attachments
        .recorded
        .iter()
        .flat_map(|(service, it)| it.ports.iter().map(|port| listener_id(service, port)));
    let mut plan = Plan { wanted: ids.collect(), complete: Vec::new(), to_ask: Vec::new() };
    for slice in store.admin.slices_of(&store.installation.admin_service) {
        let Some(port) = slice.ports.iter().flatten().find_map(|port| port.port?.try_into().ok()) else {
            continue;
        };
        for pod in slice.endpoints.iter().filter(|it| is_ready(it)).filter_map(pod_id) {
            match attachments.listeners.get(&pod) {
                Some(answer) if plan.is_complete(answer) => plan.complete.push((pod, answer.clone())),
                _ => plan.to_ask.push((pod.clone(), SocketAddr::new(pod.0, port))),
            }
        }
    }
    (!plan.wanted.is_empty() && !plan.to_ask.is_empty()).then_some(plan)
}

impl Plan {
    fn is_complete(&self, answer: &Listeners) -> bool {
        self.wanted.iter().all(|id| answer.has(*id))
    }

    pub(crate) async fn apply(self) -> Result<Outcome, Failure> {
        let mut answers =
            join_all(self.to_ask.iter().map(async |(pod, address)| (pod.clone(), ask(*address).await))).await;
        let requeue_after = answers.iter().any(|(_, answer)| !self.is_complete(answer)).then_some(RETRY);
        answers.extend(self.complete);
        Ok(Outcome { requeue_after, ..Outcome::learning(Event::Attach(AttachEvent::Listeners(answers))) })
    }
}

/// A pod that refuses, or is of a release without this path, has no listeners.
async fn ask(address: SocketAddr) -> Listeners {
    match timeout(TIMEOUT, TcpStream::connect(address)).await {
        Ok(Ok(stream)) => {
            let ids = timeout(TIMEOUT, get_json::<Vec<u64>>(stream, LISTENERS_PATH, MAX_ANSWER_BYTES)).await;
            Listeners::Open(ids.ok().and_then(Result::ok).into_iter().flatten().collect())
        }
        Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
            Listeners::Open(Default::default())
        }
        _ => Listeners::Unreachable,
    }
}

#[cfg(test)]
mod tests;
