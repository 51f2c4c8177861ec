//! A container's command line and variables.

use std::{collections::BTreeMap, env, net::Ipv4Addr};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;

use crate::{
    cluster::{NODE_IP, control_plane::API_PORT},
    process::built,
};

pub(super) fn build(
    pod: &Pod,
    container: &Container,
    ip: Ipv4Addr,
) -> Result<(Vec<String>, BTreeMap<String, String>)> {
    let mut variables = BTreeMap::from([
        ("PATH".to_owned(), path()?),
        ("HOSTNAME".to_owned(), pod.name_any()),
        ("KUBERNETES_SERVICE_HOST".to_owned(), NODE_IP.to_string()),
        ("KUBERNETES_SERVICE_PORT".to_owned(), API_PORT.to_string()),
    ]);
    for variable in container.env.iter().flatten() {
        let value = match variable
            .value_from
            .as_ref()
            .map(|source| source.field_ref.as_ref().map(|field| &*field.field_path))
        {
            None => expand(variable.value.as_deref().unwrap_or_default(), &variables),
            Some(Some("metadata.name")) => pod.name_any(),
            Some(Some("metadata.namespace")) => pod.namespace().unwrap_or_default(),
            Some(Some("status.podIP")) => ip.to_string(),
            Some(_) => bail!("{}: the node agent does not know this valueFrom", variable.name),
        };
        variables.insert(variable.name.clone(), value);
    }
    let words = container.command.clone().unwrap_or(vec![image_name(container).to_owned()]);
    let words =
        words.iter().chain(container.args.iter().flatten()).map(|word| expand(word, &variables)).collect();
    Ok((words, variables))
}

pub(super) fn image_name(container: &Container) -> &str {
    let image = container.image.as_deref().unwrap_or_default();
    image.rsplit('/').next().and_then(|name| name.split([':', '@']).next()).unwrap_or_default()
}

/// Returns whether the container's image exists, which here means that a program has the image's name.
pub(super) fn can_pull(container: &Container) -> Result<bool> {
    Ok(env::split_paths(&path()?).any(|directory| directory.join(image_name(container)).is_file()))
}

fn path() -> Result<String> {
    let binaries = built("rouse")?.parent().context("a binary has a directory")?.display().to_string();
    Ok(format!("{binaries}:{}:/usr/local/bin", env::var("PATH")?))
}

fn expand(text: &str, variables: &BTreeMap<String, String>) -> String {
    variables.iter().fold(text.to_owned(), |text, (name, value)| text.replace(&format!("$({name})"), value))
}
