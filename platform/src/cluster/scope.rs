//! The setting that limits a component to some namespaces.

use std::fmt;

use crate::settings::{Settings, Value};

/// The namespaces that a component watches. An empty list means all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope(Vec<String>);

impl Scope {
    pub fn namespace(name: &str) -> Self {
        Self(vec![name.to_owned()])
    }

    /// Reads `WATCH_NAMESPACE`, unless the component's own variable overrides it.
    pub fn read(settings: &mut Settings, own_variable: Option<&'static str>) -> Self {
        let help = "Namespaces to serve, separated by commas. All of them if unset.";
        let scope = match own_variable {
            Some(variable) => settings.variable(variable, help).alias("WATCH_NAMESPACE"),
            None => settings.variable("WATCH_NAMESPACE", help),
        };
        scope.or("")
    }

    pub fn with(&self, namespace: &str) -> Self {
        if self.includes(namespace) {
            self.clone()
        } else {
            Self([&self.0[..], &[namespace.into()]].concat())
        }
    }

    pub fn is_cluster_wide(&self) -> bool {
        self.0.is_empty()
    }

    pub fn includes(&self, namespace: &str) -> bool {
        self.is_cluster_wide() || self.0.iter().any(|name| name == namespace)
    }

    pub fn namespaces(&self) -> &[String] {
        &self.0
    }

    /// Returns the namespace of each watch that the scope needs, or `None` for one cluster-wide watch.
    pub fn watches(&self) -> Vec<Option<&str>> {
        if self.0.is_empty() { vec![None] } else { self.0.iter().map(|name| Some(name.as_str())).collect() }
    }
}

impl Value for Scope {
    fn parse(text: &str) -> Result<Self, String> {
        let mut names = Vec::<String>::parse(text)?;
        let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        if let Some(bad) = names.iter().find(|name| name.len() > 63 || !name.bytes().all(allowed)) {
            return Err(format!("{bad:?} is not a namespace name"));
        }
        names.sort_unstable();
        names.dedup();
        Ok(Self(names))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { f.write_str("all") } else { f.write_str(&self.0.join(",")) }
    }
}
