//! The interceptor as its clients and pods see it. These tests run it in their own process on loopback, and
//! need no cluster. A few use curl, nginx or OpenSSL as a peer.

mod affinity;
mod attached;
mod cancellations;
mod do_not_wake;
mod draining;
mod early_answers;
mod early_release;
mod endings;
mod fixture;
mod gateway;
mod holding;
mod interim;
mod limits;
mod logins;
mod models;
mod protocols;
mod proxy_protocol;
mod responses;
mod routing;
mod tls;
