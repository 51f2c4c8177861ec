//! The interceptor's tests that need its process, an API server or the cluster's network.
//! `interceptor/tests/proxy/` has those that need none.

mod balancing;
mod endpoints;
mod http2_pods;
mod process;
mod routing;
mod telemetry;
