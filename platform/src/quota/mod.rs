//! Limits what one namespace's objects of one kind can make a component keep.
//!
//! A namespace's oldest objects are kept, up to its quota. That choice depends only on the objects, so every replica of
//! every component agrees on it. The other objects are passed on as stubs without their content, or as absent.

mod inventory;
mod total;

use std::collections::HashSet;

pub(crate) use inventory::Inventory;
use rouse_api::ObjectKey;
use tokio::sync::watch;
pub(crate) use total::{Group, QuotaTotals};

const MIB: usize = 1 << 20;
/// A component with less memory than this has quotas that are smaller in proportion.
const FULL_MEMORY: usize = 256 * MIB;

#[derive(Clone)]
pub struct Quota {
    pub(crate) bytes: usize,
    pub(crate) group: Group,
    /// An object's memory is estimated as `per_object`, plus its JSON's size, plus `per_item` for each comma in it.
    per_object: usize,
    per_item: usize,
    /// These objects are kept before any others.
    pub(crate) preferred: Option<watch::Receiver<HashSet<ObjectKey>>>,
}

impl Quota {
    pub fn routes() -> Self {
        Self::new(Group::Routing, 64 * MIB, 3_584, 160)
    }

    pub fn services() -> Self {
        Self::new(Group::Routing, 32 * MIB, 512, 16)
    }

    /// An object past this quota counts as absent, since a stub of it would look like one that needs to be rewritten.
    pub fn others() -> Self {
        Self::new(Group::Others, 32 * MIB, 512, 64)
    }

    /// Little more than its pod template's labels is kept of a workload, however many containers it has.
    pub fn workloads() -> Self {
        Self::new(Group::Others, 32 * MIB, 1_024, 0)
    }

    /// This is for pods and ReplicaSets, of which only those that have a problem are kept, and so weighed.
    pub fn pods() -> Self {
        Self::new(Group::Pods, 16 * MIB, 1_024, 0)
    }

    pub(crate) fn endpoints() -> Self {
        Self { group: Group::Endpoints, ..Self::services() }
    }

    pub(crate) fn bodies(named_by_routes: watch::Receiver<HashSet<ObjectKey>>) -> Self {
        Self { preferred: Some(named_by_routes), ..Self::new(Group::Bodies, 16 * MIB, 512, 0) }
    }

    fn new(group: Group, bytes: usize, per_object: usize, per_item: usize) -> Self {
        let bytes = bytes / MIB * crate::process::memory_limit().min(FULL_MEMORY) / (FULL_MEMORY / MIB);
        Self { bytes, group, per_object, per_item, preferred: None }
    }

    pub(crate) fn weigh(&self, content: &str) -> usize {
        let items = content.bytes().filter(|byte| *byte == b',').count();
        self.per_object + content.len() + items * self.per_item
    }
}
