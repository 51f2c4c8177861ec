//! Real parts for Rouse's tests and benchmarks: a cluster, processes, and peers on sockets.

pub mod cluster;
mod environment;
pub mod fuzz;
pub mod interceptor;
pub mod manifests;
pub mod memory_limit;
pub mod peers;
pub mod pki;
pub mod process;
pub mod wait;
