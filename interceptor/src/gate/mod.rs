//! Counts demand, and decides whether a caller goes to a pod, waits for one or is refused.
//!
//! The gate knows no protocol. A caller is a request or a connection, and `C` is what its protocol keeps for each
//! endpoint, such as HTTP's connection pool. Start reading at [`admit`], whose rules are in [`policy`].

mod admit;
mod caller;
pub(crate) mod demand;
mod endpoints;
mod hold;
mod policy;
mod services;
mod target;
mod visit;

pub(crate) use admit::{Admission, Gate};
pub(crate) use caller::{Caller, HoldRequest};
pub(crate) use endpoints::{
    AffinityKey, AllPorts, ConnectionPool, Endpoint, EndpointSet, HeldCallers, Permit, Problem,
};
pub(crate) use policy::{Policy, Refusal, Substitutes};
pub(crate) use services::{Services, StartingPod};
pub(crate) use target::Target;
pub(crate) use visit::Visit;
