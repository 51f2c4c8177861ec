//! Keeps a listener open for each of a changing set of ports, such as those of namespaces or of attached Services.
//!
//! Only the port tells which Service a connection came through.

use std::{collections::HashMap, convert::Infallible, error::Error, hash::Hash, io, time::Duration};

use futures::future::OptionFuture;
use rouse_platform::net::Listener;
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::DropGuard;

/// A port that could not be opened is tried again after this long. Its last listener may still be closing.
const RETRY: Duration = Duration::from_secs(1);

/// Opens the ports that are known already before it first yields, so that a pod listens before it is ready. `wanted`
/// gives each port's number and its purpose, and a port is opened anew when its purpose changes.
pub(crate) async fn follow<T, P: Hash + Eq>(
    mut changes: watch::Receiver<T>,
    wanted: impl Fn(&T) -> Vec<(u16, P)>,
    open: impl Fn(Listener, &P) -> io::Result<DropGuard>,
) -> Infallible {
    let open = |(number, purpose): &(u16, P)| -> Result<DropGuard, Box<dyn Error>> {
        Ok(open(Listener::bind("a tenant's traffic", *number)?, purpose)?)
    };
    // A port that could not be opened has `None`.
    let mut listeners = HashMap::<(u16, P), Option<DropGuard>>::new();
    loop {
        let mut before = std::mem::take(&mut listeners);
        let ports = wanted(&changes.borrow_and_update());
        for port in ports {
            let known = before.remove(&port);
            let is_new = known.is_none();
            let opened = known.flatten().map_or_else(|| open(&port), Ok);
            if let Err(error) = &opened
                && is_new
            {
                tracing::warn!(cause = rouse_platform::describe(&**error), "cannot open a port; retrying");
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
