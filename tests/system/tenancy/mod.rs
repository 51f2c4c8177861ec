mod first_claims;
mod fleets;
mod host_ownership;
mod namespace_ports;
