//! The interceptor as its clients and backends see it.

mod draining;
mod gateway;
mod holding;
mod limits;
mod protocols;
mod responses;
mod routing;
mod telemetry;
mod tls;
