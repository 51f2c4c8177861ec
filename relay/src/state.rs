//! The state that the gRPC service and the reachability probes share.

use parking_lot::RwLock;
use rouse_api::registration::Directory;
use tokio_util::sync::CancellationToken;

use crate::{config::Config, upstream::Upstreams};

pub(crate) struct Relay {
    pub(crate) directory: RwLock<Directory>,
    pub(crate) upstreams: Upstreams,
    /// This token is cancelled once the registrations have loaded.
    pub(crate) synced: CancellationToken,
    pub(crate) shutdown: CancellationToken,
    pub(crate) config: Config,
}
