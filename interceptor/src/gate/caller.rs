//! What the gate asks of a protocol about one request or connection.

use std::sync::Arc;

use futures::future::BoxFuture;
use rouse_api::crd::Wake;

use super::{endpoints::AffinityKey, policy::Substitutes};
use crate::budget::{Account, Cost};

/// The gate asks only when it needs an answer, so a caller that finds a free pod computes none of these.
pub(crate) trait Caller {
    /// A substitute is an answer that the protocol can give in a pod's place.
    type Substitute: Copy;
    /// This says how a held caller has failed, for example by hanging up.
    type Error;

    fn affinity_key(&self) -> AffinityKey;

    /// Describes the caller for the record of who woke the route.
    fn describe(&self) -> Wake;

    fn substitutes(&self) -> Substitutes<Self::Substitute>;

    /// Frees what the caller can do without while it is held, and says what holding it takes.
    fn prepare_for_hold(&self) -> HoldRequest<'_, Self::Error>;
}

/// The futures are optional and boxed, because few callers need them and all would carry room for them.
pub(crate) struct HoldRequest<'a, E> {
    pub(crate) cost: Cost,
    /// The hold's own share pays for this account while the caller is held.
    pub(crate) account: &'a Arc<Account>,
    /// This reads from the caller meanwhile. It fails if the caller does, and returns if what it reads no longer
    /// fits.
    pub(crate) read_ahead: Option<BoxFuture<'a, Result<(), E>>>,
    /// This pays for a connection that several callers share, and returns if the connection no longer fits.
    pub(crate) shared_connection: Option<BoxFuture<'a, ()>>,
}
