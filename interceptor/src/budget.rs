//! What held requests may take from the process, all routes together.

use std::fs;

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Assumed where the system does not say.
const DEFAULT_MEMORY: usize = 2 << 30;
/// Kept back for listeners, watches and scalers.
const RESERVED_DESCRIPTORS: usize = 64;

#[derive(Debug)]
pub(crate) struct Budget {
    free: Mutex<Cost>,
    /// Client connections, held or not. The remaining descriptors are for reaching pods.
    pub(crate) max_connections: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub(crate) bytes: usize,
    pub(crate) descriptors: usize,
}

impl Budget {
    /// Holding gets half of the memory and of the descriptors, so that warm traffic keeps flowing.
    pub(crate) fn from_process_limits(bytes: Option<usize>) -> Self {
        let descriptors = raise_descriptor_limit();
        let usable = descriptors - RESERVED_DESCRIPTORS.min(descriptors / 3);
        let free = Cost { bytes: bytes.unwrap_or_else(|| memory_limit() / 2), descriptors: usable / 2 };
        Self { free: Mutex::new(free), max_connections: usable / 3 * 2 }
    }

    pub(crate) fn charge(&self, cost: Cost) -> Option<Charge<'_>> {
        let mut free = self.free.lock();
        let (bytes, descriptors) =
            (free.bytes.checked_sub(cost.bytes)?, free.descriptors.checked_sub(cost.descriptors)?);
        *free = Cost { bytes, descriptors };
        Some(Charge { budget: self, cost })
    }
}

/// Refunded on drop.
pub(crate) struct Charge<'a> {
    budget: &'a Budget,
    cost: Cost,
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        let mut free = self.budget.free.lock();
        free.bytes += self.cost.bytes;
        free.descriptors += self.cost.descriptors;
    }
}

/// Container runtimes often leave the soft limit at 1,024. Returns the limit in force.
fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // Where the system refuses, the old limit stands.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// The least of the machine's memory and the limits of our cgroup and those above it.
fn memory_limit() -> usize {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let (groups, machine) = (read("/proc/self/cgroup"), read("/proc/meminfo"));
    let own = groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/");
    let files = std::path::Path::new(own)
        .ancestors()
        .map(|group| format!("/sys/fs/cgroup{}/memory.max", group.display()));
    let files = files.chain(["/sys/fs/cgroup/memory/memory.limit_in_bytes".to_owned()]);
    let machine =
        machine.strip_prefix("MemTotal:").and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    let limits = files.filter_map(|file| read(&file).trim().parse().ok());
    limits.chain(machine.map(|kib: usize| kib * 1024)).min().unwrap_or(DEFAULT_MEMORY)
}
