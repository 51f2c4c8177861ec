//! Starts a workload's process through `rouse tethered`, which asks Linux to end it if `rouse run` is killed.

use std::{ffi::OsString, io, os::unix::process::CommandExt, path::PathBuf};

use anyhow::Context;

/// A manifest's `rouse` means this binary, whether or not it is on the PATH.
const OWN_NAME: &str = "rouse";

pub(super) fn command(words: &[String]) -> io::Result<tokio::process::Command> {
    let mut command = tokio::process::Command::new(own_binary()?);
    command.args(["tethered", "--"]).args(words);
    Ok(command)
}

/// Replaces this process with `command`, and returns only if that fails.
pub(crate) fn exec(command: &[OsString]) -> anyhow::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let (name, arguments) = command.split_first().context("no command")?;
    let program = if name == OWN_NAME { own_binary()? } else { name.into() };
    Err(std::process::Command::new(program).args(arguments).exec())
        .context(format!("cannot run {}", name.display()))
}

fn own_binary() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    // On Linux, the path of a binary that has been rebuilt meanwhile gains this suffix.
    let original = path.to_str().and_then(|path| path.strip_suffix(" (deleted)"));
    Ok(original.map(PathBuf::from).unwrap_or(path))
}
