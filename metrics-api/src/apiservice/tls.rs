//! Sets up TLS for the port that the API server calls.

use std::{path::Path, sync::Arc};

use rouse_platform::{
    endpoint::Security,
    tls::{AnyClient, Error, Policy, Reloading},
};

/// Accepts any client, because `FrontProxy::identify` checks who issued its certificate, for each request.
pub(crate) fn load(directory: &Path) -> Result<Security, Error> {
    let builder = Policy::default().server()?.with_client_cert_verifier(Arc::new(AnyClient));
    let mut tls = builder.with_cert_resolver(Arc::new(Reloading::of_secret(directory)?));
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Security::Tls(Arc::new(tls).into()))
}
