//! What keeps tenants apart: their hosts, their ports and their fleets.

mod first_claims;
mod fleets;
mod host_ownership;
mod namespace_ports;
