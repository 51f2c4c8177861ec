//! Identifies the caller. The API server names the user in headers, which are believed only from a client that has the
//! certificate of the API server's front proxy.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use http::{HeaderMap, Request};
use k8s_openapi::api::{authentication::v1::UserInfo, core::v1::ConfigMap};
use percent_encoding::percent_decode_str;
use rouse_platform::{endpoint::PeerCertificates, tls::Material};
use rustls::{pki_types::UnixTime, server::danger::ClientCertVerifier};

/// The API server publishes the front proxy's authority and the headers' names in this ConfigMap.
pub(crate) const NAMESPACE: &str = "kube-system";
pub(crate) const CONFIG_MAP: &str = "extension-apiserver-authentication";

#[derive(Default)]
pub(crate) struct FrontProxy(ArcSwapOption<Rules>);

struct Rules {
    authority: Arc<dyn ClientCertVerifier>,
    /// The front proxy's certificate must have one of these common names. An empty list allows any name.
    names: Vec<String>,
    user_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    /// Takes the rules from the ConfigMap. Without usable rules, every caller is refused.
    pub(crate) fn configure(&self, object: Option<ConfigMap>) {
        let rules = Rules::of(object);
        if let Err(cause) = &rules {
            tracing::error!(cause, "cannot use {NAMESPACE}/{CONFIG_MAP}; refusing every caller");
        }
        self.0.store(rules.ok().map(Arc::new));
    }

    pub(crate) fn is_configured(&self) -> bool {
        self.0.load().is_some()
    }

    /// Returns the user behind a request. The certificate chain is checked here and not in the handshake, so that a new
    /// authority applies to open connections too.
    pub(super) fn identify<B>(&self, request: &Request<B>) -> Option<UserInfo> {
        let rules = self.0.load_full()?;
        let (leaf, intermediates) = request.extensions().get::<PeerCertificates>()?.0.split_first()?;
        rules.authority.verify_client_cert(leaf, intermediates, UnixTime::now()).ok()?;
        let (_, parsed) = x509_parser::parse_x509_certificate(leaf).ok()?;
        let name = parsed.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        let is_allowed = rules.names.is_empty() || rules.names.iter().any(|allowed| Some(&**allowed) == name);
        rules.user(request.headers()).filter(|_| is_allowed)
    }
}

impl Rules {
    fn of(object: Option<ConfigMap>) -> Result<Self, String> {
        let data = object.and_then(|object| object.data).ok_or("it does not exist")?;
        let list =
            |name: &str| match data.get(&format!("requestheader-{name}")).filter(|text| !text.is_empty()) {
                Some(text) => serde_json::from_str::<Option<Vec<String>>>(text)
                    .map(Option::unwrap_or_default)
                    .map_err(|error| format!("requestheader-{name}: {error}")),
                None => Ok(Vec::new()),
            };
        let key = "requestheader-client-ca-file";
        let pem = data.get(key).ok_or(format!("it has no {key}"))?.clone().into_bytes();
        let material = Material::from_pem(None, Some((key, pem))).map_err(|error| error.to_string())?;
        Ok(Self {
            authority: material.client_verifier().map_err(|error| error.to_string())?,
            names: list("allowed-names")?,
            user_headers: list("username-headers")?,
            uid_headers: list("uid-headers")?,
            group_headers: list("group-headers")?,
            extra_prefixes: list("extra-headers-prefix")?,
        })
    }

    fn user(&self, headers: &HeaderMap) -> Option<UserInfo> {
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let all = |names: &[String]| -> Vec<_> {
            let values = names.iter().flat_map(|name| headers.get_all(name));
            values.filter(|value| !value.is_empty()).map(text).collect()
        };
        let mut user = UserInfo {
            username: Some(all(&self.user_headers).into_iter().next()?),
            uid: all(&self.uid_headers).into_iter().next(),
            groups: Some(all(&self.group_headers)),
            extra: None,
        };
        for (name, value) in headers {
            let strip = |prefix: &String| name.as_str().strip_prefix(&prefix.to_lowercase());
            let Some(key) = self.extra_prefixes.iter().find_map(strip) else { continue };
            let key = percent_decode_str(key).decode_utf8_lossy().into_owned();
            user.extra.get_or_insert_default().entry(key).or_default().push(text(value));
        }
        Some(user)
    }
}
