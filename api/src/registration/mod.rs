//! External scalers that are registered by name.

mod builtin;
mod directory;

use std::{collections::BTreeMap, fmt, net::IpAddr, path::PathBuf};

pub use directory::{Change, Directory, Entry};
use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;

use crate::{ObjectKey, crd, is_dns_name, route::decode_spec, service::named_by_host};

/// This key of a rewritten trigger's metadata holds the name of its registration.
pub const NAME_KEY: &str = "registration";
/// This trigger type stands for Rouse's own scaler.
pub const OWN_SCALER: &str = "keda-http";
pub const CA_CERT: &str = "caCert";
pub const CLIENT_CERT: &str = "tlsClientCert";
pub const CLIENT_KEY: &str = "tlsClientKey";
/// These are KEDA's names for a connection's certificate authority, client certificate and key.
pub const CREDENTIALS: [&str; 3] = [CA_CERT, CLIENT_CERT, CLIENT_KEY];
/// These keys say how to reach a scaler, so a trigger may never set them.
pub const CONNECTION_KEYS: [&str; 8] =
    ["scalerAddress", "enableTLS", "unsafeSsl", "tlsCertFile", CA_CERT, CLIENT_CERT, CLIENT_KEY, NAME_KEY];

/// Returns the kind of the registration with this key. A cluster-scoped registration's key has an empty namespace.
pub fn resource_of(key: &ObjectKey) -> ApiResource {
    match &*key.namespace {
        "" => ApiResource::erase::<crd::ClusterExternalScalerRegistration>(&()),
        _ => ApiResource::erase::<crd::ExternalScalerRegistration>(&()),
    }
}

/// Returns a string, a number or a boolean as the text that KEDA's metadata holds.
pub fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    /// The namespace in which a short address and a TriggerAuthentication are looked up.
    pub lookup_namespace: String,
    pub address: Address,
    pub tls: bool,
    pub skip_verify: bool,
    /// The paths of the files, in the order of [`CREDENTIALS`].
    pub files: [Option<PathBuf>; 3],
    pub authentication: Option<Authentication>,
    defaults: BTreeMap<String, String>,
    locked: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub host: String,
    pub port: u16,
    /// The Service that `host` names, if it has such a form.
    pub service: Option<ObjectKey>,
    /// True for a tenant's registration, whose address may lead only to pods of the Service's namespace.
    pub own_pods_only: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Authentication {
    Namespaced(String),
    Cluster(String),
}

impl Registration {
    /// Validates a registration's spec. An error names the field and the fix.
    fn parse(object: &DynamicObject, admin_namespace: &str) -> Result<Self, String> {
        let spec: crd::RegistrationSpec = decode_spec(object, drop).map_err(|finding| finding.to_string())?;
        let namespace = object.metadata.namespace.as_deref().unwrap_or(admin_namespace);
        let is_tenant = namespace != admin_namespace;
        let mut defaults = BTreeMap::new();
        for (key, value) in &spec.metadata {
            let text = scalar_text(value)
                .ok_or(format!("spec.metadata.{key}: must be a string, a number or a boolean"))?;
            defaults.insert(key.clone(), text);
        }
        let [address, tls, skip_verify, old_authority, authority, certificate, key, _] =
            CONNECTION_KEYS.map(|key| defaults.remove(key).filter(|value| !value.is_empty()));
        let mut warnings = Vec::new();
        if old_authority.is_some() {
            warnings.push("spec.metadata.tlsCertFile is deprecated, and is read as caCert".to_owned());
        }
        let files = [authority.or(old_authority), certificate, key];
        // KEDA takes PEM content under these keys, so a user may paste a private key. Later errors would quote it.
        if files.iter().flatten().any(|path| !path.starts_with('/') || path.contains('\n')) {
            let fix = "For its content, use authenticationRef";
            return Err(format!("spec.metadata: a certificate or a key is given by an absolute path. {fix}"));
        }
        let files = files.map(|path| path.map(PathBuf::from));
        if is_tenant && files.iter().any(Option::is_some) {
            return Err(
                "spec.metadata: only an admin's registration may name files. Use authenticationRef".into()
            );
        }
        let authentication = spec.authentication_ref.as_ref().map(authentication).transpose()?;
        if is_tenant && matches!(authentication, Some(Authentication::Cluster(_))) {
            return Err(
                "spec.authenticationRef: only an admin's registration may use a ClusterTriggerAuthentication"
                    .into(),
            );
        }
        let locked = spec.locked.unwrap_or_default();
        for key in locked.iter().filter(|key| !spec.metadata.contains_key(*key)) {
            warnings.push(format!("spec.locked has {key:?}, which spec.metadata does not set"));
        }
        let address = address.ok_or("spec.metadata.scalerAddress: is required")?;
        Ok(Self {
            address: Address::parse(&address, namespace, is_tenant)
                .map_err(|fault| format!("spec.metadata.scalerAddress: {fault}"))?,
            lookup_namespace: namespace.to_owned(),
            tls: switch("enableTLS", tls)?,
            skip_verify: switch("unsafeSsl", skip_verify)?,
            files,
            authentication,
            defaults,
            locked,
            warnings,
        })
    }

    /// Returns the metadata to send to the scaler for a trigger. A locked key without a default is left out.
    pub fn metadata_for(
        &self,
        trigger: impl IntoIterator<Item = (String, String)>,
    ) -> BTreeMap<String, String> {
        let mut metadata = self.defaults.clone();
        let is_settable = |key: &str| !CONNECTION_KEYS.contains(&key) && !self.locks(key);
        metadata.extend(trigger.into_iter().filter(|(key, _)| is_settable(key)));
        metadata
    }

    /// Returns whether a lock keeps a trigger from setting `key` to `value`.
    pub fn overrules(&self, key: &str, value: &str) -> bool {
        self.locks(key) && self.defaults.get(key).is_none_or(|fixed| fixed != value)
    }

    /// Returns whether `key` is locked. A lock also covers `keyFromEnv`, which scalers take in place of `key`.
    fn locks(&self, key: &str) -> bool {
        self.locked.iter().any(|locked| locked == key || Some(locked.as_str()) == key.strip_suffix("FromEnv"))
    }
}

fn switch(key: &str, value: Option<String>) -> Result<bool, String> {
    let value = value.map_or(Ok(false), |text| text.to_lowercase().parse());
    value.map_err(|_| format!("spec.metadata.{key}: must be true or false"))
}

fn authentication(given: &Value) -> Result<Authentication, String> {
    let mut fields = given.as_object().into_iter().flat_map(|fields| fields.keys());
    if let Some(unknown) = fields.find(|field| !["name", "kind"].contains(&field.as_str())) {
        return Err(format!("spec.authenticationRef.{unknown}: is neither name nor kind"));
    }
    let name = given.as_str().or(given["name"].as_str()).filter(|name| is_dns_name(name));
    match (name, given["kind"].as_str()) {
        (Some(name), None | Some("TriggerAuthentication")) => Ok(Authentication::Namespaced(name.into())),
        (Some(name), Some("ClusterTriggerAuthentication")) => Ok(Authentication::Cluster(name.into())),
        _ => Err("spec.authenticationRef: give a name, or a name and the kind TriggerAuthentication or \
                  ClusterTriggerAuthentication"
            .into()),
    }
}

impl Address {
    fn parse(text: &str, namespace: &str, own_pods_only: bool) -> Result<Self, String> {
        let malformed = || format!("{text:?} is not a host and a port");
        let (host, port) = text.trim_start_matches("dns:///").rsplit_once(':').ok_or_else(malformed)?;
        let host = host.trim_matches(['[', ']']).to_lowercase();
        let port = port.parse().map_err(|_| malformed())?;
        if host.parse::<IpAddr>().is_err() && !is_dns_name(&host) {
            return Err(malformed());
        }
        let service = named_by_host(&host, namespace);
        if own_pods_only && service.as_ref().is_none_or(|service| *service.namespace != *namespace) {
            return Err(format!(
                "only an admin's registration may lead outside its namespace. Name a Service in {namespace}"
            ));
        }
        let host = if host.contains(['.', ':']) { host } else { format!("{host}.{namespace}") };
        Ok(Self { host, port, service, own_pods_only })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests;
