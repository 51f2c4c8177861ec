//! Serves clients' connections, and hands their requests to a [`Handler`].

mod active_request;
mod charges;
mod client;
mod connection;
mod date;
mod handler;
mod http1;
mod http1_socket;
mod http2;
mod interims;
mod reclaim;
mod socket;
mod supervisor;

pub(crate) use active_request::ActiveRequest;
pub(crate) use client::{Client, Server};
pub(crate) use connection::Protocols;
pub(crate) use handler::{BodyError, ClientBody, Handler};
pub(crate) use socket::Socket;
pub(crate) use supervisor::Supervisor;

/// These protocols are offered to a client that uses TLS.
pub(crate) const ALPN: [&str; 3] = ["h2", "http/1.1", "http/1.0"];
