//! What a ScalableKind allows.

use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
    core::GroupVersion,
};
use serde_json::{Value, json};

use super::{FieldPath, Mapping};
use rouse_api::{
    crd::{BlockSource, FieldMapping, ScalableKindSpec, ServiceTemplate},
    is_dns_name,
    route::decode_spec,
};

const DEFAULT_BLOCK: &str = ".status.kedaSpec";
/// Their objects are what a block is turned into, so listing one could loop.
const OWN_GROUPS: [&str; 3] = ["duck.keda.sh", "http.keda.sh", "keda.sh"];

#[derive(Debug)]
pub struct Listing {
    pub resource: ApiResource,
    namespaces: Option<Vec<String>>,
    pub(super) block: Source,
    pub(super) service: Option<ServiceTemplate>,
    pub(super) allows_jobs: bool,
    pub(super) adapter: Option<Mapping>,
    readable: Vec<FieldPath>,
    writable: Vec<FieldPath>,
}

#[derive(Debug)]
pub(super) enum Source {
    Field(FieldPath),
    Annotation(String),
}

impl Listing {
    /// An error names the field and the fix.
    pub fn parse(object: &DynamicObject) -> Result<Self, String> {
        let spec: ScalableKindSpec = decode_spec(object, drop).map_err(|finding| finding.to_string())?;
        let resource = resource(&object.name_any(), &spec)?;
        let adapter = spec.adapter.map(|fields| Mapping::parse("spec.adapter", &fields)).transpose()?;
        let mut writable: Vec<_> = adapter.iter().flat_map(Mapping::written).cloned().collect();
        for path in spec.writable_fields.iter().flatten() {
            writable.push(FieldPath::parse_writable("spec.writableFields", path)?);
        }
        let mut readable = writable.clone();
        readable.extend(adapter.as_ref().and_then(|mapping| mapping.status.clone()));
        for path in spec.readable_fields.iter().flatten() {
            readable.push(FieldPath::parse("spec.readableFields", path)?);
        }
        let block = match spec.block {
            Some(BlockSource { annotation: Some(name), .. }) => Source::Annotation(name),
            source => {
                let path = source.and_then(|source| source.path);
                Source::Field(FieldPath::parse("spec.block.path", path.as_deref().unwrap_or(DEFAULT_BLOCK))?)
            }
        };
        let (namespaces, service, allows_jobs) =
            (spec.namespaces, spec.service, spec.allow_jobs == Some(true));
        Ok(Self { resource, namespaces, block, service, allows_jobs, adapter, readable, writable })
    }

    pub fn applies_in(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|listed| listed.iter().any(|it| it == namespace))
    }

    /// The mapping for an adapter with these fields, if they are all listed.
    pub fn mapping_for(&self, fields: Option<&FieldMapping>) -> Result<Mapping, String> {
        let Some(fields) = fields else {
            return self
                .adapter
                .clone()
                .ok_or("spec.fields: is required, as the ScalableKind has no adapter".into());
        };
        let mapping = Mapping::parse("spec.fields", fields)?;
        if let Some(path) = mapping.written().find(|path| !self.writable.contains(path)) {
            return Err(format!("spec.fields: {path} is not among the ScalableKind's writableFields"));
        }
        if let Some(path) = mapping.status.iter().find(|path| !self.readable.contains(path)) {
            return Err(format!("spec.fields: {path} is not among the ScalableKind's readableFields"));
        }
        Ok(mapping)
    }

    /// Drops all of an object that may not be read, which also keeps the cache small.
    pub fn readable_part(&self, mut object: DynamicObject) -> DynamicObject {
        let whole = std::mem::replace(&mut object.data, json!({}));
        let field = if let Source::Field(path) = &self.block { Some(path) } else { None };
        for path in self.readable.iter().chain(field).filter(|path| *path.get(&whole) != Value::Null) {
            path.set(&mut object.data, path.get(&whole).clone());
        }
        object
            .annotations_mut()
            .retain(|name, _| matches!(&self.block, Source::Annotation(it) if it == name));
        object.metadata.managed_fields = None;
        object
    }
}

/// The object's name gives the plural, and keeps a kind from being listed twice.
fn resource(name: &str, spec: &ScalableKindSpec) -> Result<ApiResource, String> {
    let version = spec.api_version.parse::<GroupVersion>().ok().filter(|it| is_dns_name(&it.version));
    let version = version.ok_or("spec.apiVersion: must be a group and a version, such as example.com/v1")?;
    let (plural, group) = name.split_once('.').unwrap_or((name, ""));
    if group != version.group {
        return Err(format!("metadata.name: must be the kind's plural, a dot and {:?}", version.group));
    }
    if OWN_GROUPS.contains(&group) {
        return Err(format!("spec.apiVersion: kinds of {group} cannot be listed"));
    }
    Ok(ApiResource::from_gvk_with_plural(&version.with_kind(&spec.kind), plural))
}
