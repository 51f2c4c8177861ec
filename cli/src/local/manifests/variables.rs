//! Gives a container its variables, from its own spec and from the ConfigMaps and Secrets in the files.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1::{Container, EnvVarSource};
use rouse_api::route::FieldFinding;

/// The data of the namespace's ConfigMaps and Secrets, by kind and name.
pub(super) type Sources<'a> = HashMap<(&'a str, &'a str), &'a BTreeMap<String, String>>;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) value: String,
    /// The value is written in the container's spec, so it may refer to earlier variables.
    pub(super) is_literal: bool,
}

/// Later variables win, as in a pod. `field` is the container's path.
pub(super) fn of(
    container: &Container,
    field: &str,
    sources: &Sources<'_>,
    warnings: &mut Vec<FieldFinding>,
) -> Vec<Variable> {
    let mut variables = Vec::new();
    for (index, from) in container.env_from.iter().flatten().enumerate() {
        let config_map = from.config_map_ref.as_ref().map(|it| ("ConfigMap", &it.name, it.optional));
        let secret = from.secret_ref.as_ref().map(|it| ("Secret", &it.name, it.optional));
        let Some((kind, name, optional)) = config_map.or(secret) else { continue };
        let prefix = from.prefix.as_deref().unwrap_or_default();
        match sources.get(&(kind, name)) {
            Some(data) => variables.extend(data.iter().map(|(key, value)| Variable {
                name: format!("{prefix}{key}"),
                value: value.clone(),
                is_literal: false,
            })),
            None if optional == Some(true) => {}
            None => {
                let message = format!("{kind} {name} is not in the manifests, so its variables are not set");
                warnings.push(FieldFinding::new(format!("{field}.envFrom[{index}]"), message));
            }
        }
    }
    for (index, variable) in container.env.iter().flatten().enumerate() {
        let name = variable.name.clone();
        let value = match &variable.value_from {
            Some(source) => look_up(source, sources),
            None => Ok(Some(variable.value.clone().unwrap_or_default())),
        };
        match value {
            Ok(value) => variables.extend(value.map(|value| Variable {
                name,
                value,
                is_literal: variable.value_from.is_none(),
            })),
            Err(cause) => warnings.push(FieldFinding::new(
                format!("{field}.env[{index}]"),
                format!("{cause}, so {name} is not set"),
            )),
        }
    }
    variables
}

/// Returns `None` for an optional value that is missing.
fn look_up(source: &EnvVarSource, sources: &Sources<'_>) -> Result<Option<String>, String> {
    let config_map =
        source.config_map_key_ref.as_ref().map(|it| ("ConfigMap", &it.name, &it.key, it.optional));
    let secret = source.secret_key_ref.as_ref().map(|it| ("Secret", &it.name, &it.key, it.optional));
    let (kind, name, key, optional) =
        config_map.or(secret).ok_or("local mode has no pod to take this from")?;
    match sources.get(&(kind, name)).and_then(|data| data.get(key)) {
        None if optional != Some(true) => {
            Err(format!("the manifests have no {kind} {name} with the key {key}"))
        }
        value => Ok(value.cloned()),
    }
}
