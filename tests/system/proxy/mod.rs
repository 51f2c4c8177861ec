//! The interceptor as its clients and backends see it.

mod balancing;
mod draining;
mod endings;
mod endpoints;
mod gateway;
mod holding;
mod http2_pods;
mod limits;
mod logins;
mod protocols;
mod responses;
mod routing;
mod telemetry;
mod tls;
