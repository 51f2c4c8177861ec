//! The types that the rest of the operator shares. Nothing here does I/O.

mod attachment;
mod authorship;
mod change;
mod child;
pub(crate) mod duck;
mod event;
mod fleet;
mod hpa;
mod key;
mod pod;
mod reload;
mod route;
mod scaled_object;
pub(crate) mod trigger_names;
mod triggers;
pub(crate) mod webhook_certificates;
mod workload;

pub(crate) use attachment::{ATTACHED_NAMESPACE, Listeners, PodId, Progress, Stage, is_ready, pod_id};
pub(crate) use authorship::{Authorship, FIELD_MANAGER, LAST_APPLIED, is_foreign};
pub(crate) use change::Change;
pub(crate) use child::{
    COPIED_FROM, Child, Children, FLEET_LABEL, PROJECTED, TENANT_ROLE_PREFIX, TLS_PORT_NAME, annotation,
    digest, has_label, label, parent_of, string_map,
};
pub(crate) use event::{AttachEvent, Event, ListedObjects};
pub(crate) use fleet::{Component, Fleet};
pub(crate) use hpa::Hpa;
pub(crate) use key::{Key, Kind, ObjectId, RouteId};
pub(crate) use pod::PodSummary;
pub(crate) use reload::{Reload, ReloadStep, SpareField};
pub(crate) use route::{RouteEntry, ServiceEntry, verdict_of};
pub(crate) use scaled_object::StoredScaledObject;
pub(crate) use triggers::{Rewriter, TriggerType};
pub(crate) use workload::{Examination, ScaleRequirements};
