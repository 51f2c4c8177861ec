//! Keeps a listener open for each namespace that has a port of its own.
//!
//! Only the port tells which Service a connection came through.

use std::{collections::HashMap, convert::Infallible, error::Error, io, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use rouse_api::records::{NamespacePorts, tls_port};
use rouse_platform::net::Listener;
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::DropGuard;

/// A port that could not be opened is tried again after this long. Its last listener may still be closing.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Port {
    number: u16,
    tls: bool,
    namespace: Arc<str>,
}

/// Opens the ports that are known already before it first yields, so that a pod listens before it is ready.
pub(crate) async fn follow(
    mut changes: watch::Receiver<NamespacePorts>,
    with_tls: bool,
    open: impl Fn(Listener, bool, Option<Arc<str>>) -> io::Result<DropGuard>,
) -> Infallible {
    let open = |port: &Port| -> Result<DropGuard, Box<dyn Error>> {
        let listener = Listener::bind("a namespace's traffic", port.number)?;
        Ok(open(listener, port.tls, Some(port.namespace.clone()))?)
    };
    // A port that could not be opened has `None`.
    let mut listeners = HashMap::<Port, Option<DropGuard>>::new();
    loop {
        let mut before = std::mem::take(&mut listeners);
        for port in wanted(&changes.borrow_and_update(), with_tls) {
            let known = before.remove(&port);
            let is_new = known.is_none();
            let opened = known.flatten().map_or_else(|| open(&port), Ok);
            if let Err(error) = &opened
                && is_new
            {
                let cause = rouse_platform::describe(&**error);
                let namespace = &*port.namespace;
                tracing::warn!(namespace, cause, "cannot open a namespace's port; retrying");
            }
            listeners.insert(port, opened.ok());
        }
        drop(before);
        let retry = listeners.values().any(Option::is_none).then(|| sleep(RETRY));
        tokio::select! {
            Ok(()) = changes.changed() => {}
            Some(()) = OptionFuture::from(retry) => {}
            else => std::future::pending().await,
        }
    }
}

/// The port for TLS comes first, because the operator takes the plain one to stand for both.
fn wanted(ports: &NamespacePorts, with_tls: bool) -> Vec<Port> {
    let mut wanted = Vec::new();
    for (namespace, &plain) in &ports.by_namespace {
        let port = |number, tls| Port { number, tls, namespace: namespace.clone() };
        wanted.extend(with_tls.then(|| port(tls_port(plain), true)));
        wanted.push(port(plain, false));
    }
    wanted
}
