//! What the kernel says that a process uses.

use std::fs;

use anyhow::{Context, Result};
use rouse_testkit::process::Process;

/// Returns the user and system time of all the process's threads, and of its children, as nginx's workers are.
pub(crate) fn cpu_seconds(process: &Process) -> Result<f64> {
    let id = process.id().to_string();
    let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children"))?;
    children.split_whitespace().chain([&*id]).map(own_cpu_seconds).sum()
}

fn own_cpu_seconds(id: &str) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let after_name = stat.rsplit_once(") ").context("an unexpected stat line")?.1;
    let ticks: u64 = after_name.split(' ').skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
    Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

/// `field` is one of `/proc/PID/status`, such as `VmRSS`.
pub(crate) fn mebibytes(process: &Process, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("no such field")?;
    Ok(line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>()? / 1024.0)
}
