//! Child processes whose output is kept, and that end with their handle.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
};

use anyhow::{Context, Result, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
pub use tokio::process::Command;

use crate::wait::{eventually, soon};

pub struct Process {
    child: tokio::process::Child,
    id: u32,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, and appends both of its output streams to `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&log)?;
        let spawned =
            command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).kill_on_drop(true).spawn();
        let child =
            spawned.with_context(|| format!("cannot run {}", command.as_std().get_program().display()))?;
        Ok(Self { id: child.id().context("a new process has an id")?, child, log })
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let id = self.child.id().context("the process has ended")?;
        Ok(kill_process(Pid::from_raw(id.try_into()?).context("not a process id")?, signal)?)
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits for a line that contains `text`, and returns it.
    pub async fn line_with(&self, text: &str) -> Result<String> {
        eventually(&format!("{text:?} in {}", self.log.display()), async || {
            let output = self.output();
            output.lines().find(|line| line.contains(text)).map(String::from).context(output.clone())
        })
        .await
    }

    /// Waits for the process to end, with no deadline.
    pub async fn ended(&mut self) -> Result<ExitStatus> {
        Ok(self.child.wait().await?)
    }

    /// Runs `work`, but fails as soon as the process ends, so that a wait for a dead process need not time out.
    pub async fn while_running<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            result = work => result,
            status = self.child.wait() => anyhow::bail!("{} ended ({}):\n{}", self.log.display(), status?, self.output()),
        }
    }

    pub async fn stop(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        soon("a process to stop", self.ended()).await?
    }
}

/// Runs a command that must succeed, and returns what it printed.
pub async fn output_of(command: &mut Command) -> Result<String> {
    let description = format!("{:?}", command.as_std());
    let output = soon(&description, command.kill_on_drop(true).output()).await?;
    let output = output.with_context(|| format!("cannot run {description}"))?;
    ensure!(
        output.status.success(),
        "{description}: {}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Returns whether a process has closed its sockets, even if nobody has waited for it. Its first thread can be a zombie
/// while its other threads still hold the sockets.
pub fn has_ended(id: u32) -> bool {
    let Ok(threads) = fs::read_dir(format!("/proc/{id}/task")) else { return true };
    threads.count() <= 1
        && fs::read_to_string(format!("/proc/{id}/stat")).ok().is_none_or(|stat| stat.contains(") Z "))
}

/// Returns the path of one of the workspace's binaries, from the same build as the caller.
pub fn built(name: &str) -> Result<PathBuf> {
    let own = std::env::current_exe()?;
    let found = own
        .ancestors()
        .skip(1)
        .take(2)
        .map(|directory: &Path| directory.join(name))
        .find(|path| path.is_file());
    found.with_context(|| format!("{name} has not been built; use the commands in scripts/"))
}
