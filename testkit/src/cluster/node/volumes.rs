//! Fills a pod's volumes, once, when it starts. As under a kubelet, the pod waits for a Secret and its keys.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::{
    authentication::v1::TokenRequest,
    core::v1::{ConfigMap, Container, Pod, Secret, ServiceAccount, Volume},
};
use kube::{Api, ResourceExt, api::PostParams};

use crate::{
    cluster::{Cluster, STATE},
    wait::eventually,
};

/// Returns each mount's source and target.
pub(super) async fn prepare(
    cluster: &Cluster,
    pod: &Pod,
    container: &Container,
    directory: &Path,
) -> Result<Vec<(PathBuf, PathBuf)>> {
    let volumes = || pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
    let mut mounts = Vec::new();
    for mount in container.volume_mounts.iter().flatten() {
        let volume = volumes().find(|volume| volume.name == mount.name).context("a mount names no volume")?;
        let source = directory.join("volumes").join(&volume.name);
        fs::create_dir_all(&source)?;
        for (name, content) in eventually(&volume.name, async || files(cluster, pod, volume).await).await? {
            fs::write(source.join(name), content)?;
        }
        mounts.push((source, mount.mount_path.clone().into()));
    }
    Ok(mounts)
}

async fn files(cluster: &Cluster, pod: &Pod, volume: &Volume) -> Result<BTreeMap<String, Vec<u8>>> {
    let client = cluster.client.clone();
    let namespace = pod.namespace().unwrap_or_default();
    Ok(match volume {
        Volume { empty_dir: Some(_), .. } => BTreeMap::new(),
        Volume { config_map: Some(source), .. } => {
            let object = Api::<ConfigMap>::namespaced(client, &namespace).get(&source.name).await?;
            object.data.into_iter().flatten().map(|(name, text)| (name, text.into())).collect()
        }
        Volume { secret: Some(source), .. } => {
            let object = Api::<Secret>::namespaced(client, &namespace)
                .get(source.secret_name.as_deref().unwrap_or_default())
                .await?;
            let mut wanted = source.items.iter().flatten();
            if let Some(missing) =
                wanted.find(|item| object.data.as_ref().is_none_or(|data| !data.contains_key(&item.key)))
            {
                bail!("{}: the Secret has no key {}", volume.name, missing.key);
            }
            let is_listed = |name: &String| {
                source.items.as_ref().is_none_or(|items| items.iter().any(|it| it.key == *name))
            };
            object
                .data
                .into_iter()
                .flatten()
                .filter(|(name, _)| is_listed(name))
                .map(|(name, bytes)| (name, bytes.0))
                .collect()
        }
        // The API server adds this volume for the ServiceAccount.
        Volume { projected: Some(_), name, .. } if name.starts_with("kube-api-access") => {
            let account =
                pod.spec.as_ref().and_then(|spec| spec.service_account_name.as_deref()).unwrap_or("default");
            let accounts = Api::<ServiceAccount>::namespaced(client, &namespace);
            let issued = accounts
                .create_token_request(account, &PostParams::default(), &TokenRequest::default())
                .await?;
            let token = serde_json::to_value(issued.status)?["token"]
                .as_str()
                .context("no token was issued")?
                .to_owned();
            let authority = fs::read(Path::new(STATE).join("ca.crt"))?;
            [
                ("token".into(), token.into()),
                ("ca.crt".into(), authority),
                ("namespace".into(), namespace.into()),
            ]
            .into()
        }
        _ => bail!("{}: the node agent does not know this kind of volume", volume.name),
    })
}
