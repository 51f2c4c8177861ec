mod fleets;
mod host_ownership;
