//! Reads a registration's certificates from files and Secrets.

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use rouse_api::{
    is_dns_name,
    registration::{Authentication, CREDENTIALS, Registration},
};

/// The authority, certificate and key as PEM, in the order of [`CREDENTIALS`].
pub(crate) type Credentials = [Option<Vec<u8>>; 3];

/// These messages reach tenants, so none of them quotes a Secret's content.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Fault(String),
    /// The API server could not be asked, so credentials that were read before may still be right.
    #[error("cannot read its credentials: {0}")]
    Outage(String),
}

/// Reads the credentials. A parameter of the registration's authentication wins over a file.
pub(crate) async fn load(
    client: &Client,
    registration: &Registration,
    keda_namespace: &str,
) -> Result<Credentials, Error> {
    let mut credentials = Credentials::default();
    if let Some(authentication) = &registration.authentication {
        credentials =
            from_secrets(client, authentication, &registration.lookup_namespace, keda_namespace).await?;
    }
    for (slot, path) in credentials.iter_mut().zip(&registration.files) {
        if let (None, Some(path)) = (&slot, path) {
            let read = tokio::fs::read(path).await;
            *slot =
                Some(read.map_err(|error| Error::Fault(format!("cannot read {}: {error}", path.display())))?);
        }
    }
    Ok(credentials)
}

async fn from_secrets(
    client: &Client,
    authentication: &Authentication,
    namespace: &str,
    keda_namespace: &str,
) -> Result<Credentials, Error> {
    let resource = |kind| ApiResource::from_gvk(&GroupVersionKind::gvk("keda.sh", "v1alpha1", kind));
    let (api, what, name, secrets_namespace): (Api<DynamicObject>, _, _, _) = match authentication {
        Authentication::Namespaced(name) => {
            let api = Api::namespaced_with(client.clone(), namespace, &resource("TriggerAuthentication"));
            (api, format!("TriggerAuthentication {namespace}/{name}"), name, namespace)
        }
        Authentication::Cluster(name) => {
            let api = Api::all_with(client.clone(), &resource("ClusterTriggerAuthentication"));
            (api, format!("ClusterTriggerAuthentication {name}"), name, keda_namespace)
        }
    };
    let spec = &api.get(name).await.map_err(|error| failure(&what, error))?.data["spec"];
    let mut providers = spec.as_object().into_iter().flatten();
    if let Some((provider, _)) =
        providers.find(|(provider, value)| *provider != "secretTargetRef" && value["provider"] != "none")
    {
        return Err(Error::Fault(format!("{what} uses {provider}, and only secretTargetRef is supported")));
    }
    let mut credentials = Credentials::default();
    for (slot, parameter) in credentials.iter_mut().zip(CREDENTIALS) {
        let mut sources = spec["secretTargetRef"].as_array().into_iter().flatten();
        let Some(source) = sources.find(|source| source["parameter"] == parameter) else { continue };
        let [name, key] = ["name", "key"].map(|field| source[field].as_str().unwrap_or_default());
        if !is_dns_name(name) {
            return Err(Error::Fault(format!("{what}: {name:?} is not the name of a Secret")));
        }
        let what = format!("Secret {secrets_namespace}/{name}");
        let secrets = Api::<Secret>::namespaced(client.clone(), secrets_namespace);
        let secret = secrets.get(name).await.map_err(|error| failure(&what, error))?;
        let value = secret.data.unwrap_or_default().remove(key);
        *slot = Some(value.ok_or_else(|| Error::Fault(format!("{what} has no key {key:?}")))?.0);
    }
    // Connecting without TLS would hide the mistake.
    if credentials == Credentials::default() {
        return Err(Error::Fault(format!("{what} has none of the parameters {}", CREDENTIALS.join(", "))));
    }
    Ok(credentials)
}

fn failure(what: &str, error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) if status.code == 404 => Error::Fault(format!("{what} does not exist")),
        kube::Error::Api(status) if status.code == 403 => {
            Error::Fault(format!("the relay may not read {what}"))
        }
        error => Error::Outage(rouse_platform::describe(&error)),
    }
}
