//! Accepts, dials and relays bytes, whatever protocol they belong to.

mod accept;
mod address_owners;
mod counted_writes;
mod destinations;
mod dial;
mod dns;
mod lifecycle;
pub(crate) mod namespace_ports;
mod read_meter;
mod tcp;
mod tls;
pub(crate) mod tunnel;
pub(crate) mod workers;

pub(crate) use accept::AcceptLoops;
pub(crate) use address_owners::AddressOwners;
pub(crate) use counted_writes::CountedWrites;
pub(crate) use dial::{Address, DialCache, DialError, Dialer};
pub(crate) use lifecycle::Lifecycle;
pub(crate) use read_meter::{Metered, ReadMeter};
pub(crate) use tcp::Tcp;
pub(crate) use tls::{ClientTls, ServerTls};
