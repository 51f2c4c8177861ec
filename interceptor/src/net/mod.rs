//! Accepts, dials and relays bytes, whatever protocol they belong to.

mod accept;
mod address_owners;
mod admin_pods;
mod destinations;
mod dial;
mod dns;
mod lifecycle;
pub(crate) mod listeners;
mod pod_stream;
pub(crate) mod proxy_protocol;
mod read_meter;
mod relay;
mod tcp;
mod tls;
pub(crate) mod tunnel;
pub(crate) mod workers;

pub(crate) use accept::AcceptLoops;
pub(crate) use address_owners::AddressOwners;
pub(crate) use admin_pods::AdminPods;
pub(crate) use dial::{Address, ConnectError, DialCache, Dialer};
pub(crate) use lifecycle::Lifecycle;
pub(crate) use pod_stream::PodStream;
pub(crate) use read_meter::ReadMeter;
pub(crate) use relay::Relay;
pub(crate) use tcp::Tcp;
pub(crate) use tls::{ClientTls, ServerTls};
