//! On which port each interceptor pod is listed for a namespace.
//!
//! A pod is listed on the namespace's port only once it has been asked, because it may not have heard of
//! the port yet, or may be of a release that has none. Until then it stays where it was, so that an upgrade
//! neither fails a request nor sends all of them to the first new pod.

use std::{
    collections::{HashMap, HashSet},
    io::ErrorKind,
    net::IpAddr,
    time::Duration,
};

use futures::future::join_all;
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::items;

const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// An interceptor answers this itself, with 404 or for a route that matches every host with 200, and wakes nothing.
const QUESTION: &str =
    "OPTIONS / HTTP/1.1\r\nHost: rouse.invalid\r\nMax-Forwards: 0\r\nConnection: close\r\n\r\n";
/// How long a Service without any endpoint waits for a pod to open a port that was only just given.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Placement {
    OwnPort,
    SharedPort,
}

/// An address, and the UID of its pod. An address alone can pass to a new pod.
type PodId = (IpAddr, String);

pub(super) struct Pods {
    pub(super) port: Option<u16>,
    /// Whether a pod that does not listen on the namespace's port may be added on the shared one.
    may_share: bool,
    ready: HashSet<PodId>,
    placements: HashMap<PodId, Placement>,
}

enum Answer {
    Listens,
    Refuses,
    /// A NetworkPolicy may keep the operator from asking.
    None,
}

impl Pods {
    pub(super) fn new<'a>(
        originals: impl Iterator<Item = &'a Value>,
        copies: impl Iterator<Item = &'a Value>,
        port: Option<u16>,
        may_share: bool,
    ) -> Self {
        let mut ready = HashSet::new();
        let mut shared_ports = Vec::new();
        for slice in originals {
            let endpoints = items(&slice["endpoints"]).filter(|it| it["conditions"]["ready"] != false);
            ready.extend(endpoints.filter_map(identify));
            shared_ports.extend(port_numbers(slice));
        }
        let mut placements = HashMap::new();
        for slice in copies {
            let pods = items(&slice["endpoints"]).filter_map(identify);
            if port_numbers(slice).any(|number| Some(number) == port) {
                placements.extend(pods.map(|pod| (pod, Placement::OwnPort)));
            } else if port_numbers(slice).any(|number| shared_ports.contains(&number)) {
                for pod in pods {
                    placements.entry(pod).or_insert(Placement::SharedPort);
                }
            }
        }
        Self { port, may_share, ready, placements }
    }

    /// `None` for a pod that is not to be listed.
    pub(super) fn placement(&self, endpoint: &Value) -> Option<Placement> {
        self.placement_of(&identify(endpoint)?)
    }

    fn placement_of(&self, pod: &PodId) -> Option<Placement> {
        let may_share = self.may_share && (self.port.is_none() || self.ready.contains(pod));
        self.placements.get(pod).copied().or(may_share.then_some(Placement::SharedPort))
    }

    pub(super) fn lists_a_ready_pod(&self) -> bool {
        self.ready.iter().any(|pod| self.placement_of(pod).is_some())
    }

    /// Whether a ready pod has yet to be listed where it belongs.
    pub(super) fn has_stragglers(&self) -> bool {
        (self.port.is_some() || !self.may_share) && self.stragglers().next().is_some()
    }

    fn stragglers(&self) -> impl Iterator<Item = &PodId> {
        self.ready.iter().filter(|pod| self.placements.get(*pod) != Some(&Placement::OwnPort))
    }

    pub(super) async fn probe(&mut self) {
        let Some(port) = self.port else { return };
        let deadline = Instant::now() + PATIENCE;
        loop {
            let answers =
                join_all(self.stragglers().map(async |pod| (pod.clone(), ask(pod.0, port).await))).await;
            for (pod, answer) in answers {
                let belongs_on_own_port = match answer {
                    Answer::Listens => true,
                    Answer::Refuses => false,
                    // A pod opens its ports before it turns ready, so a new one most likely listens.
                    Answer::None => self.placement_of(&pod).is_none(),
                };
                self.placements.extend(belongs_on_own_port.then_some((pod, Placement::OwnPort)));
            }
            if self.lists_a_ready_pod() || self.ready.is_empty() || Instant::now() >= deadline {
                return;
            }
            sleep(PAUSE).await;
        }
    }
}

/// A mesh's sidecar accepts a connection on any port, so only an answer shows that an interceptor listens.
async fn ask(address: IpAddr, port: u16) -> Answer {
    let mut stream = match timeout(CONNECT_TIMEOUT, TcpStream::connect((address, port))).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => return Answer::Refuses,
        _ => return Answer::None,
    };
    let mut start = [0; "HTTP/1.1 404".len()];
    let exchange = async {
        stream.write_all(QUESTION.as_bytes()).await?;
        stream.read_exact(&mut start).await
    };
    let has_answered = matches!(timeout(ANSWER_TIMEOUT, exchange).await, Ok(Ok(_)));
    // A sidecar with nothing behind it closes the connection, or answers 502 or 503.
    let is_interceptors = matches!(&start[9..], b"404" | [b'2', ..]);
    if has_answered && is_interceptors { Answer::Listens } else { Answer::Refuses }
}

fn identify(endpoint: &Value) -> Option<PodId> {
    let address = endpoint["addresses"][0].as_str()?.parse().ok()?;
    Some((address, endpoint["targetRef"]["uid"].as_str().unwrap_or_default().into()))
}

fn port_numbers(slice: &Value) -> impl Iterator<Item = u16> {
    items(&slice["ports"]).filter_map(|port| port["port"].as_u64()?.try_into().ok())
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
                stream.read_exact(&mut [0; QUESTION.len()]).await.unwrap();
                stream.write_all(reply.as_bytes()).await.unwrap();
            };
            let (answer, ()) = tokio::join!(ask(address.ip(), address.port()), serve);
            assert_eq!(matches!(answer, Answer::Listens), listens, "{reply}");
        }
    }
}
