//! TLS settings and certificates, on rustls with aws-lc.

mod certificates;
mod files;
pub mod mutual;
mod p521;
mod policy;
mod verifier;

pub use certificates::Certificates;
pub use files::{Error, Files, Material, Reloading, Watcher};
pub use policy::Policy;
use rustls::RootCertStore;
pub use verifier::{AnyClient, Verifier};

/// Returns the operating system's certificate authorities. An image may have none.
pub(crate) fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}
