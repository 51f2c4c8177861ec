//! Manifests as people save them, for `run`, `check` and `explain`.

mod files;
pub(crate) mod schema;
mod yaml;

use std::{collections::HashMap, fmt};

pub(crate) use files::{Files, Source};
use rouse_api::{ObjectKey, route::Finding, scaled_object::group_of};
use rouse_diagnosis::text;
use serde::Serialize;
use serde_json::Value;

pub(crate) const EXAMPLE: &str = include_str!("../../../examples/hello.yaml");

/// One object. It has an `apiVersion` and a `kind`.
pub(crate) struct Manifest<'a> {
    file: &'a str,
    document: yaml::Document,
    pub(crate) json: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Problem {
    file: String,
    line: Option<u64>,
    field: Option<String>,
    message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::output::printable(&self.file))?;
        self.line.iter().try_for_each(|line| write!(f, ":{line}"))?;
        self.field
            .iter()
            .chain([&self.message])
            .try_for_each(|part| write!(f, ": {}", crate::output::printable(part)))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Problems(pub(crate) Vec<Problem>);

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("invalid manifests:")?;
        self.0.iter().try_for_each(|problem| write!(f, "\n  {problem}"))
    }
}

impl std::error::Error for Problems {}

/// Objects that name no namespace are put in `namespace`.
pub(crate) fn read<'a>(
    sources: &'a [Source],
    namespace: &str,
    problems: &mut Vec<Problem>,
) -> Vec<Manifest<'a>> {
    let mut manifests = Vec::new();
    for Source { name: file, text } in sources {
        let mut report =
            |line, message| problems.push(Problem { file: file.clone(), line, field: None, message });
        match text.as_deref().map(yaml::parse) {
            Err(error) => report(None, error.clone()),
            Ok(Err(yaml::SyntaxError { line, message })) => report(line, message),
            Ok(Ok(documents)) => manifests.extend(documents.into_iter().map(|document| Manifest {
                file,
                json: document.to_json(),
                document,
            })),
        }
    }
    // The one file that may leave out its kind.
    manifests.retain(|it| !(it.kind().is_empty() && it.file.to_lowercase().contains("kustomization.y")));
    manifests.retain_mut(|manifest| {
        manifest.settle(namespace).map_err(|finding| problems.push(manifest.locate(&finding))).is_ok()
    });
    let mut first_of = HashMap::new();
    for manifest in manifests.iter().filter(|manifest| !manifest.key().name.is_empty()) {
        if let Some(first) =
            first_of.insert((group_of(manifest.api_version()), manifest.kind(), manifest.key()), manifest)
        {
            let (kind, key, line) =
                (manifest.kind(), manifest.key(), first.document.line_of("metadata.name"));
            problems.push(
                manifest.problem(
                    "metadata.name",
                    format!("{kind} {key} is also defined at {}:{line}", first.file),
                ),
            );
        }
    }
    manifests
}

impl Manifest<'_> {
    pub(crate) fn api_version(&self) -> &str {
        self.json["apiVersion"].as_str().unwrap_or_default()
    }

    pub(crate) fn kind(&self) -> &str {
        self.json["kind"].as_str().unwrap_or_default()
    }

    pub(crate) fn key(&self) -> ObjectKey {
        let [namespace, name] =
            ["namespace", "name"].map(|field| self.json["metadata"][field].as_str().unwrap_or_default());
        ObjectKey::new(namespace, name)
    }

    pub(crate) fn problem(&self, field: &str, message: impl fmt::Display) -> Problem {
        let (line, message) = (Some(self.document.line_of(field)), message.to_string());
        Problem {
            file: self.file.into(),
            line,
            field: Some(field.into()).filter(|field: &String| !field.is_empty()),
            message,
        }
    }

    pub(crate) fn locate(&self, finding: &Finding) -> Problem {
        self.problem(&finding.field, &finding.message)
    }

    /// Those of its kind, its version and its fields, if it is one of ours.
    pub(crate) fn misspellings(&self) -> Vec<Finding> {
        match schema::find(self.api_version(), self.kind()) {
            Ok(kind) => kind.map(|kind| kind.validate(&self.json).unknown).unwrap_or_default(),
            Err(finding) => vec![finding],
        }
    }

    /// An error names the field.
    pub(crate) fn decode<T: serde::de::DeserializeOwned>(&self) -> Result<T, Finding> {
        decode(&self.json)
    }

    fn settle(&mut self, namespace: &str) -> Result<(), Finding> {
        if let Some(field) = ["kind", "apiVersion"].into_iter().find(|field| !self.json[field].is_string()) {
            let given = self.json.as_object().into_iter().flat_map(|fields| fields.keys());
            let hint = text::nearest(field, given.map(String::as_str).filter(|given| *given != field));
            let hint = hint.map_or(String::new(), |given| format!("; is {given} a misspelling of it?"));
            return Err(Finding::new(field, format!("is required in a Kubernetes object{hint}")));
        }
        if let Some(metadata) = self.json.get_mut("metadata").and_then(Value::as_object_mut)
            && metadata.get("namespace").is_none_or(|given| given == "")
        {
            metadata.insert("namespace".into(), namespace.into());
        }
        Ok(())
    }
}

pub(crate) fn decode<T: serde::de::DeserializeOwned>(json: &Value) -> Result<T, Finding> {
    serde_path_to_error::deserialize(json)
        .map_err(|error| Finding::new(error.path().to_string(), error.inner()))
}
