//! Reads a ScalableKind, with which an admin allows the operator to scale objects of one kind.

use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
    core::GroupVersion,
};
use rouse_api::{
    crd::{BlockSource, FieldMapping, ScalableKindSpec, ServiceTemplate},
    is_dns_name,
    route::decode_spec,
};
use serde_json::json;

use super::{FieldPath, Mapping};

const DEFAULT_BLOCK: &str = ".status.kedaSpec";
/// A block is turned into objects of these groups, so listing one of their kinds could cause a loop.
const OWN_GROUPS: [&str; 3] = ["duck.keda.sh", "http.keda.sh", "keda.sh"];

/// The checked spec of a ScalableKind, which says what the operator may do with that kind's objects.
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

/// Says where an object keeps its scaling block.
#[derive(Debug)]
pub(super) enum Source {
    Field(FieldPath),
    Annotation(String),
}

impl Listing {
    /// The message of an error names the field and the fix.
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
        let allows_jobs = spec.allow_jobs == Some(true);
        let ScalableKindSpec { namespaces, service, .. } = spec;
        Ok(Self { resource, namespaces, block, service, allows_jobs, adapter, readable, writable })
    }

    pub fn applies_in(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|listed| listed.iter().any(|it| it == namespace))
    }

    /// Returns the mapping for a ScaleAdapter's `spec.fields`. Fails if the admin has not allowed each field.
    pub fn mapping_for(&self, fields: Option<&FieldMapping>) -> Result<Mapping, String> {
        let Some(fields) = fields else {
            let fault = "spec.fields: is required, as the ScalableKind has no adapter";
            return self.adapter.clone().ok_or(fault.into());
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

    /// Drops the fields and annotations that the admin has not allowed, which also keeps the store small.
    pub fn readable_part(&self, mut object: DynamicObject) -> DynamicObject {
        let whole = std::mem::replace(&mut object.data, json!({}));
        let field = if let Source::Field(path) = &self.block { Some(path) } else { None };
        for path in self.readable.iter().chain(field).filter(|path| !path.get(&whole).is_null()) {
            path.set(&mut object.data, path.get(&whole).clone());
        }
        let is_block = |name: &String| matches!(&self.block, Source::Annotation(it) if it == name);
        object.annotations_mut().retain(|name, _| is_block(name));
        object.metadata.managed_fields = None;
        object
    }
}

/// A ScalableKind's name gives the plural. Names are unique, so no kind can be listed twice.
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
