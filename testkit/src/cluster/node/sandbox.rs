//! Gives a process the machine's files plus a pod's mounts, without making a directory on the machine.

use std::{
    ffi::OsString,
    fs,
    os::unix::{fs::symlink, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount, mount_bind_recursive};

/// Becomes `command`. Must run in a mount namespace of its own.
pub fn enter_pod(root: &Path, mounts: &[[PathBuf; 2]], command: &[OsString]) -> Result<ExitCode> {
    // `/var/run` is usually a link, and is followed here so that nothing below is written through it.
    let resolve = |target: &Path| {
        target.ancestors().find_map(|ancestor| {
            Some(ancestor.canonicalize().ok()?.join(target.strip_prefix(ancestor).ok()?))
        })
    };
    let targets: Vec<PathBuf> = mounts.iter().filter_map(|[_, target]| resolve(target)).collect();
    fs::create_dir_all(root)?;
    mount("tmpfs", root, "tmpfs", MountFlags::empty(), None)?;
    mirror(Path::new("/"), root, &targets)?;
    for ([source, _], target) in mounts.iter().zip(&targets) {
        let target = root.join(target.strip_prefix("/")?);
        fs::create_dir_all(&target)?;
        mount_bind_recursive(source, target)?;
    }
    std::os::unix::fs::chroot(root)?;
    let (program, arguments) = command.split_first().context("no command")?;
    Err(Command::new(program).args(arguments).current_dir("/").exec())
        .context(format!("cannot run {}", program.display()))
}

/// Binds each entry of `from` into `to`. Directories on the way to a target are made anew instead.
fn mirror(from: &Path, to: &Path, targets: &[PathBuf]) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, copy, kind) = (entry.path(), to.join(entry.file_name()), entry.file_type()?);
        if kind.is_symlink() {
            symlink(fs::read_link(&source)?, copy)?;
        } else if source == Path::new("/run") {
            // The cluster's own state, credentials included, is not for pods.
            fs::create_dir(copy)?;
        } else if targets.iter().any(|target| target.starts_with(&source)) {
            fs::create_dir(&copy)?;
            mirror(&source, &copy, targets)?;
        } else {
            if kind.is_dir() { fs::create_dir(&copy) } else { fs::write(&copy, "") }?;
            mount_bind_recursive(&source, copy)
                .with_context(|| format!("cannot bind {}", source.display()))?;
        }
    }
    Ok(())
}
