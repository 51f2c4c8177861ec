//! Turns the text of files into Kubernetes objects that remember where they came from.

use std::{collections::HashMap, fmt};

use rouse_api::{
    ObjectKey,
    route::{FieldFinding, RouteKind},
    scaled_object::group_of,
};
use rouse_diagnosis::text;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{files::Source, problem::Problem, schema, yaml};

/// One object from a file. It always has an `apiVersion` and a `kind`.
pub(crate) struct Manifest<'a> {
    file: &'a str,
    document: yaml::Document,
    pub(crate) json: Value,
}

/// Returns the objects in `sources`. An object that names no namespace is put in `namespace`.
pub(crate) fn read<'a>(
    sources: &'a [Source],
    namespace: &str,
    problems: &mut Vec<Problem>,
) -> Vec<Manifest<'a>> {
    let mut manifests = Vec::new();
    for Source { name: file, text } in sources {
        let unreadable =
            |cause: &String| Problem { file: file.clone(), line: None, field: None, message: cause.clone() };
        let manifest = |document: yaml::Document| Manifest { file, json: document.to_json(), document };
        match text.as_deref().map_err(unreadable).and_then(|text| yaml::parse(file, text)) {
            Ok(documents) => manifests.extend(documents.into_iter().map(manifest)),
            Err(problem) => problems.push(problem),
        }
    }
    // A kustomization file may leave out its kind, and is not an object to apply.
    manifests.retain(|it| !(it.kind().is_empty() && it.file.to_lowercase().contains("kustomization.y")));
    problems.extend(manifests.iter().filter_map(Manifest::missing_type));
    manifests.retain(|manifest| manifest.missing_type().is_none());
    for manifest in &mut manifests {
        if let Some(metadata) = manifest.json.get_mut("metadata").and_then(Value::as_object_mut)
            && metadata.get("namespace").is_none_or(|given| given == "")
        {
            metadata.insert("namespace".into(), namespace.into());
        }
    }
    let mut defined = HashMap::new();
    for manifest in manifests.iter().filter(|manifest| !manifest.key().name.is_empty()) {
        let kind = manifest.kind();
        let identity = (group_of(manifest.api_version()), kind, manifest.key());
        if let Some(earlier) = defined.insert(identity, manifest) {
            let line = earlier.document.line_of("metadata.name");
            let message = format!("{kind} {} is also defined at {}:{line}", manifest.key(), earlier.file);
            problems.push(manifest.problem("metadata.name", message));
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
        let metadata = |field: &str| self.json["metadata"][field].as_str().unwrap_or_default();
        ObjectKey::new(metadata("namespace"), metadata("name"))
    }

    /// Returns a problem at the line of `field`. An empty field stands for the whole object.
    pub(crate) fn problem(&self, field: &str, message: impl fmt::Display) -> Problem {
        Problem {
            file: self.file.into(),
            line: Some(self.document.line_of(field)),
            field: (!field.is_empty()).then(|| field.into()),
            message: message.to_string(),
        }
    }

    pub(crate) fn locate(&self, finding: &FieldFinding) -> Problem {
        self.problem(&finding.field, &finding.message)
    }

    /// Returns the misspellings in the kind, the version and the field names of one of Rouse's own objects.
    pub(crate) fn misspellings(&self) -> Vec<Problem> {
        let findings = match schema::find(self.api_version(), self.kind()) {
            Ok(schema) => schema.map(|schema| schema.validate(&self.json).unknown).unwrap_or_default(),
            Err(finding) => vec![finding],
        };
        findings.iter().map(|finding| self.locate(finding)).collect()
    }

    /// Returns a problem for a route without a name, which the API server would refuse.
    pub(crate) fn missing_name(&self) -> Option<Problem> {
        let is_route = RouteKind::of(self.api_version(), self.kind()).is_some();
        (is_route && self.key().name.is_empty()).then(|| self.problem("metadata.name", "is required"))
    }

    fn missing_type(&self) -> Option<Problem> {
        let field = ["kind", "apiVersion"].into_iter().find(|field| !self.json[field].is_string())?;
        let given = self.json.as_object().into_iter().flat_map(|fields| fields.keys());
        let similar = text::nearest(field, given.map(String::as_str).filter(|given| *given != field));
        let hint = similar.map_or(String::new(), |given| format!("; is {given} a misspelling of it?"));
        Some(self.problem(field, format!("is required in a Kubernetes object{hint}")))
    }
}

/// Decodes `json`, with an error that names the field at fault.
pub(crate) fn decode<T: DeserializeOwned>(json: &Value) -> Result<T, FieldFinding> {
    serde_path_to_error::deserialize(json)
        .map_err(|error| FieldFinding::new(error.path().to_string(), error.inner()))
}
