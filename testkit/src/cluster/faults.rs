//! Ways to break the cluster. Process ids are those of its own PID namespace.

use std::{fs, net::Ipv4Addr, path::Path};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, kill_process};
use serde_json::Value;

use super::{STATE, control_plane::API_SERVER_PID, logs, network, own, process_of};
use crate::{
    process::{Command, Process, Signal, has_ended},
    wait::until_equal,
};

/// Sends a signal to a pod's process. After SIGKILL, it also waits until the process is gone.
pub async fn signal_pod(pod: &Value, signal: Signal) -> Result<()> {
    send(process_of(pod)?, signal).await
}

/// Connects or disconnects a pod's network. While the link is down, packets to and from the pod vanish.
pub async fn set_link(pod: &Value, up: bool) -> Result<()> {
    let ip: Ipv4Addr = pod["status"]["podIP"].as_str().context("the pod has no address")?.parse()?;
    network::set_link(ip, up).await
}

/// Kills the API server, and returns a function that starts it again.
pub async fn kill_api_server() -> Result<impl FnOnce() -> Result<Process>> {
    ensure!(own::is_own_cluster(), "other tests need this API server");
    let id = fs::read_to_string(Path::new(STATE).join(API_SERVER_PID))?;
    let command_line = fs::read_to_string(format!("/proc/{id}/cmdline"))?;
    send(&id, Signal::KILL).await?;
    Ok(move || {
        let mut command = Command::new("env");
        Process::spawn(
            command.args(command_line.split_terminator('\0')).current_dir(STATE),
            logs()?.join("kube-apiserver.log"),
        )
    })
}

async fn send(id: &str, signal: Signal) -> Result<()> {
    let pid = Pid::from_raw(id.parse()?).context("not a process id")?;
    kill_process(pid, signal)?;
    if signal == Signal::KILL {
        let id = id.parse()?;
        until_equal("the process to end", true, async || Ok(has_ended(id))).await?;
    }
    Ok(())
}
