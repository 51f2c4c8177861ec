//! Decides on which port each interceptor pod is listed for a namespace.
//!
//! A pod is listed on the namespace's port only once it has been probed, because it may not have heard of the
//! port yet, or may be of a release that has no such ports. Until then it stays where it was, so that an
//! upgrade neither fails a request nor sends all requests to the first new pod.

use std::{
    collections::{HashMap, HashSet},
    io::ErrorKind,
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use crate::model::{Child, Children, PodId, is_ready, pod_id};

/// A Service without any endpoint waits this long for a pod to open a port that was only just given.
const FIRST_POD_TIMEOUT: Duration = Duration::from_secs(2);
const PROBE_INTERVAL: Duration = Duration::from_millis(50);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// An interceptor answers this request itself and wakes nothing: with 404, or 200 for a catch-all route.
const REQUEST: &str =
    "OPTIONS / HTTP/1.1\r\nHost: rouse.invalid\r\nMax-Forwards: 0\r\nConnection: close\r\n\r\n";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Placement {
    OwnPort,
    SharedPort,
}

pub(super) struct Placements {
    pub(super) own_port: Option<u16>,
    /// A pod that does not listen on the namespace's port may be added on the shared port.
    may_share: bool,
    ready: HashSet<PodId>,
    /// These pods are listed already, or have answered a probe.
    known: HashMap<PodId, Placement>,
}

impl Placements {
    pub(super) fn new(
        originals: &[Arc<EndpointSlice>],
        copies: &Children,
        own_port: Option<u16>,
        may_share: bool,
    ) -> Self {
        let endpoints = originals.iter().flat_map(|slice| &slice.endpoints);
        let ready = endpoints.filter(|it| is_ready(it));
        let shared_ports = Vec::from_iter(originals.iter().flat_map(|slice| port_numbers(slice)));
        let mut known = HashMap::new();
        for slice in copies.values().filter_map(Child::as_endpoint_slice) {
            let pods = slice.endpoints.iter().filter_map(pod_id);
            if port_numbers(slice).any(|number| Some(number) == own_port) {
                known.extend(pods.map(|pod| (pod, Placement::OwnPort)));
            } else if port_numbers(slice).any(|number| shared_ports.contains(&number)) {
                for pod in pods {
                    known.entry(pod).or_insert(Placement::SharedPort);
                }
            }
        }
        Self { own_port, may_share, ready: ready.filter_map(pod_id).collect(), known }
    }

    /// Returns `None` for a pod that must not be listed.
    pub(super) fn of(&self, endpoint: &Endpoint) -> Option<Placement> {
        self.of_pod(&pod_id(endpoint)?)
    }

    fn of_pod(&self, pod: &PodId) -> Option<Placement> {
        let may_share = self.may_share && (self.own_port.is_none() || self.ready.contains(pod));
        self.known.get(pod).copied().or(may_share.then_some(Placement::SharedPort))
    }

    pub(super) fn lists_a_ready_pod(&self) -> bool {
        self.ready.iter().any(|pod| self.of_pod(pod).is_some())
    }

    /// Returns whether a ready pod belongs on the namespace's port, and is not listed there yet.
    pub(super) fn has_misplaced_pod(&self) -> bool {
        (self.own_port.is_some() || !self.may_share) && self.not_on_own_port().next().is_some()
    }

    fn not_on_own_port(&self) -> impl Iterator<Item = &PodId> {
        self.ready.iter().filter(|pod| self.known.get(*pod) != Some(&Placement::OwnPort))
    }

    /// Moves each ready pod that listens on the namespace's port to that port.
    pub(super) async fn probe(&mut self) {
        let Some(port) = self.own_port else { return };
        let deadline = Instant::now() + FIRST_POD_TIMEOUT;
        loop {
            let probes = self.not_on_own_port().map(async |pod| (pod.clone(), probe(pod.0, port).await));
            let answers = join_all(probes).await;
            for (pod, answer) in answers {
                let listens = match answer {
                    Answer::Listens => true,
                    Answer::Refuses => false,
                    // A pod opens its ports before it turns ready, so a new one most likely listens.
                    Answer::Unreachable => self.of_pod(&pod).is_none(),
                };
                if listens {
                    self.known.insert(pod, Placement::OwnPort);
                }
            }
            if self.lists_a_ready_pod() || self.ready.is_empty() || Instant::now() >= deadline {
                return;
            }
            sleep(PROBE_INTERVAL).await;
        }
    }
}

fn port_numbers(slice: &EndpointSlice) -> impl Iterator<Item = u16> {
    slice.ports.iter().flatten().filter_map(|port| port.port?.try_into().ok())
}

enum Answer {
    Listens,
    Refuses,
    /// The connection was neither accepted nor refused. A NetworkPolicy may keep the operator from the pod.
    Unreachable,
}

/// A mesh's sidecar accepts a connection on any port, so only an answer shows that an interceptor listens.
async fn probe(address: IpAddr, port: u16) -> Answer {
    let mut stream = match timeout(CONNECT_TIMEOUT, TcpStream::connect((address, port))).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => return Answer::Refuses,
        _ => return Answer::Unreachable,
    };
    let mut start = [0; "HTTP/1.1 404".len()];
    let exchange = async {
        stream.write_all(REQUEST.as_bytes()).await?;
        stream.read_exact(&mut start).await
    };
    let has_answered = matches!(timeout(ANSWER_TIMEOUT, exchange).await, Ok(Ok(_)));
    // A sidecar with nothing behind it closes the connection, or answers 502 or 503.
    let is_from_interceptor = matches!(&start[9..], b"404" | [b'2', ..]);
    if has_answered && is_from_interceptor { Answer::Listens } else { Answer::Refuses }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_sidecar_that_accepts_on_any_port_does_not_pass_for_an_interceptor() {
        for (reply, listens) in [
            ("", false),
            ("HTTP/1.1 503 Service Unavailable\r\n\r\n", false),
            ("HTTP/1.1 404 Not Found\r\n\r\n", true),
        ] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            let serve = async {
                let (mut stream, _) = listener.accept().await.unwrap();
                stream.read_exact(&mut [0; REQUEST.len()]).await.unwrap();
                stream.write_all(reply.as_bytes()).await.unwrap();
            };
            let (answer, ()) = tokio::join!(probe(address.ip(), address.port()), serve);
            assert_eq!(matches!(answer, Answer::Listens), listens, "{reply}");
        }
    }
}
