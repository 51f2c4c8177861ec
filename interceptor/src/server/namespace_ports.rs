//! Keeps a listener open for each namespace that has a port of its own.
//!
//! Only the port tells which Service a connection came through.

use std::{collections::HashMap, convert::Infallible, error::Error, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use rouse_api::records::{NamespacePorts, tls_port};
use rouse_platform::net::Listener;
use tokio::time::sleep;
use tokio_util::sync::DropGuard;

use super::Listening;
use crate::routing::Routes;

/// Until a port that could not be opened is tried again. Its last listener may still be closing.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Port {
    number: u16,
    tls: bool,
    namespace: Arc<str>,
}

/// Opens the ports that are known already before it first yields, so that a pod listens before it is ready.
pub(super) async fn follow(listening: &Listening, routes: &Routes, with_tls: bool) -> Infallible {
    let mut changes = routes.namespace_ports.subscribe();
    // A port that could not be opened has `None`.
    let mut listeners = HashMap::<Port, Option<DropGuard>>::new();
    loop {
        let mut before = std::mem::take(&mut listeners);
        for port in wanted(&changes.borrow_and_update(), with_tls) {
            let known = before.remove(&port);
            let is_new = known.is_none();
            let listener = known.flatten().or_else(|| {
                let report = |error: Box<dyn Error>| {
                    if is_new {
                        let cause = rouse_platform::describe(&*error);
                        tracing::warn!(
                            namespace = &*port.namespace,
                            cause,
                            "cannot open a namespace's port; retrying"
                        );
                    }
                };
                open(listening, &port).map_err(report).ok()
            });
            listeners.insert(port, listener);
        }
        drop(before);
        let retry = listeners.values().any(Option::is_none).then(|| sleep(RETRY));
        tokio::select! {
            _ = changes.changed() => {}
            Some(()) = OptionFuture::from(retry) => {}
        }
    }
}

/// The port for TLS comes first, because the operator takes the plain one to stand for both.
fn wanted(ports: &NamespacePorts, with_tls: bool) -> Vec<Port> {
    let both = ports.by_namespace.iter().flat_map(|(namespace, &plain)| {
        [(tls_port(plain), true), (plain, false)].map(|(number, tls)| Port {
            number,
            tls,
            namespace: namespace.clone(),
        })
    });
    both.filter(|port| with_tls || !port.tls).collect()
}

fn open(listening: &Listening, port: &Port) -> Result<DropGuard, Box<dyn Error>> {
    let listener = Listener::bind("a namespace's traffic", port.number)?;
    Ok(listening.open(listener, port.tls, Some(port.namespace.clone()))?)
}
