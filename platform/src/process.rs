//! The limits that the process runs under.

use std::{fs, path::Path};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// This much memory is assumed if the system reports no limit.
const DEFAULT_MEMORY: usize = 2 << 30;
/// Each cgroup version (2, then 1) has a marker in `/proc/self/cgroup`, a mount point, and a file with the limit.
const CGROUPS: [[&str; 3]; 2] =
    [["0::", "/sys/fs/cgroup", "memory.max"], [":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes"]];

/// Raises the soft limit on open files, which container runtimes often leave at 1,024. Returns the limit in force.
pub fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // Where the system refuses, the old limit stands.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// Returns the least of the machine's memory and the limits of our cgroup and its ancestors.
pub fn memory_limit() -> usize {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let groups = read("/proc/self/cgroup");
    let machine = read("/proc/meminfo");
    let files = CGROUPS.into_iter().flat_map(|[marker, root, file]| {
        let own = groups.lines().find_map(|line| Some(line.split_once(marker)?.1)).unwrap_or("/");
        Path::new(own).ancestors().map(move |group| format!("{root}{}/{file}", group.display()))
    });
    let machine =
        machine.strip_prefix("MemTotal:").and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    let limits = files.filter_map(|file| read(&file).trim().parse().ok());
    limits.chain(machine.map(|kib: usize| kib * 1024)).min().unwrap_or(DEFAULT_MEMORY)
}
