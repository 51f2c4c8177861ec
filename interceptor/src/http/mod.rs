//! Speaks HTTP. A request comes from [`inbound`], is matched in [`routes`], is taken through the gate by
//! [`request`], and leaves by [`upstream`].

mod body_fields;
mod grpc_timeout;
mod header_summary;
mod headers;
pub(crate) mod inbound;
pub(crate) mod request;
mod request_body;
pub(crate) mod routes;
pub(crate) mod upstream;
mod wire;
mod withdrawal;
