//! Clients and servers for the other end of Rouse's sockets.

pub mod app;
pub mod browser;
pub mod grpc;
pub mod http;
pub mod load;
pub mod nginx;
pub mod pod_client;
pub mod prometheus;
pub mod relay;
pub mod scaler;
pub mod words;
