//! What every component needs from a cluster and from its own process.

pub mod allocator;
pub mod cluster;
pub mod destination;
pub mod endpoint;
mod error;
pub mod html;
pub mod json_client;
pub mod net;
pub mod probe;
pub mod process;
mod quota;
pub mod settings;
pub mod shutdown;
pub mod source;
pub mod telemetry;
pub mod tls;

pub use error::{describe, first_panic};
