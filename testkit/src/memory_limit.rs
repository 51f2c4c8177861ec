//! A memory limit for one process.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::process::Command;

pub struct MemoryLimit {
    bytes: usize,
    /// A cgroup below our own, or `None` if we may not create one.
    group: Option<PathBuf>,
}

impl MemoryLimit {
    pub fn new(bytes: usize) -> Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let versions = [
            (":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            ("0::", "/sys/fs/cgroup", "memory.max"),
        ];
        let group = versions.into_iter().find_map(|(marker, root, file)| {
            let path = own.lines().find_map(|line| Some(line.split_once(marker)?.1))?;
            let parent = PathBuf::from(format!("{root}{path}"));
            parent.join(file).exists().then_some(())?;
            let group = tempfile::Builder::new().prefix("rouse-").tempdir_in(parent).ok()?.keep();
            if fs::write(group.join(file), bytes.to_string()).is_err() {
                let _ = fs::remove_dir(&group);
                return None;
            }
            Some(group)
        });
        Ok(Self { bytes, group })
    }

    pub fn kind(&self) -> &'static str {
        if self.group.is_some() {
            "a cgroup's"
        } else {
            "shown to the process but not enforced, for lack of a cgroup"
        }
    }

    /// Returns a command that runs, under the limit, the program and arguments that the caller appends.
    pub fn command(&self) -> Command {
        let (script, argument) = match &self.group {
            Some(group) => (r#"echo 0 >"$0/cgroup.procs""#, Path::display(group).to_string()),
            None => (
                r#"mount -t tmpfs tmpfs /sys/fs/cgroup; echo "$0" >/sys/fs/cgroup/memory.max"#,
                self.bytes.to_string(),
            ),
        };
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", &format!(r#"{script}; exec "$@""#), &argument]);
        command
    }
}

impl Drop for MemoryLimit {
    /// A process that has just been killed takes a moment to leave its cgroup.
    fn drop(&mut self) {
        let Some(group) = &self.group else { return };
        let deadline = Instant::now() + Duration::from_secs(5);
        while let Err(error) = fs::remove_dir(group) {
            if Instant::now() >= deadline {
                return eprintln!("cannot remove {}: {error}", group.display());
            }
            thread::sleep(Duration::from_millis(20));
        }
    }
}
