//! Sets up TLS for the port that the API server calls.

use std::{path::Path, sync::Arc};

use rouse_platform::{
    endpoint::Security,
    tls::{AnyClient, Certificates, Error, Files, Policy, Reloading},
};

/// Accepts any client, because `FrontProxy::identify` checks who issued its certificate, for each request.
pub(crate) fn load(directory: &Path) -> Result<Security, Error> {
    let default_pair = Some((directory.join("tls.crt"), directory.join("tls.key")));
    let files = Files { default_pair, ..Files::default() };
    let certificates = Reloading::start(files, |material| Ok(Certificates::new(material.pairs)))?;
    let builder = Policy::default().server()?.with_client_cert_verifier(Arc::new(AnyClient));
    let mut tls = builder.with_cert_resolver(Arc::new(certificates));
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Security::Tls(Arc::new(tls).into()))
}
