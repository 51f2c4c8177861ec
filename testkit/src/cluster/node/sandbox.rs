//! Gives a process an image's files or the machine's, plus a pod's mounts, without making a directory
//! on the machine.

use std::{
    ffi::OsString,
    fs,
    os::unix::{fs::symlink, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount, mount_bind_recursive, mount_remount};

/// A container runtime adds these paths to any image.
const FROM_THE_NODE: [&str; 5] = ["/dev", "/proc", "/sys", "/etc/hosts", "/etc/resolv.conf"];

/// Builds the pod's root and replaces this process with `command`. The caller must have a mount namespace of its own.
pub fn enter_pod(
    root: &Path,
    image: Option<&Path>,
    mounts: &[[PathBuf; 2]],
    command: &[OsString],
) -> Result<ExitCode> {
    fs::create_dir_all(root)?;
    mount("tmpfs", root, "tmpfs", MountFlags::empty(), None)?;
    let mut enter = Command::new("unshare");
    match image {
        Some(image) => {
            fill_from_image(root, image, mounts)?;
            enter.args(["--map-user=65532", "--map-group=65532"]);
        }
        None => fill_from_machine(root, mounts)?,
    }
    Err(enter.arg("--root").arg(root).arg("--").args(command).exec()).context("cannot run unshare")
}

fn fill_from_image(root: &Path, image: &Path, mounts: &[[PathBuf; 2]]) -> Result<()> {
    let mut directories = vec![image.to_owned()];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory)? {
            match entry?.path() {
                path if path.is_dir() => directories.push(path),
                path => bind(&path, &root.join(path.strip_prefix(image)?))?,
            }
        }
    }
    let from_node = FROM_THE_NODE.map(|path| [path.into(), path.into()]);
    for [source, target] in from_node.iter().chain(mounts).filter(|[source, _]| source.exists()) {
        bind(source, &root.join(target.strip_prefix("/")?))?;
    }
    Ok(mount_remount(root, MountFlags::RDONLY, "")?)
}

fn bind(source: &Path, target: &Path) -> Result<()> {
    fs::create_dir_all(target.parent().context("a mount has a parent")?)?;
    if source.is_dir() { fs::create_dir_all(target) } else { fs::write(target, "") }?;
    mount_bind_recursive(source, target).with_context(|| format!("cannot bind {}", source.display()))
}

fn fill_from_machine(root: &Path, mounts: &[[PathBuf; 2]]) -> Result<()> {
    // `/var/run` is usually a link, and is followed here so that nothing below is written through it.
    let resolve = |target: &Path| {
        target.ancestors().find_map(|ancestor| {
            Some(ancestor.canonicalize().ok()?.join(target.strip_prefix(ancestor).ok()?))
        })
    };
    let targets: Vec<PathBuf> = mounts.iter().filter_map(|[_, target]| resolve(target)).collect();
    mirror(Path::new("/"), root, &targets)?;
    for ([source, _], target) in mounts.iter().zip(&targets) {
        bind(source, &root.join(target.strip_prefix("/")?))?;
    }
    Ok(())
}

/// Binds each entry of `from` into `to`. Directories on the way to a target are made anew instead.
fn mirror(from: &Path, to: &Path, targets: &[PathBuf]) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let source = entry.path();
        let copy = to.join(entry.file_name());
        let kind = entry.file_type()?;
        if kind.is_symlink() {
            symlink(fs::read_link(&source)?, copy)?;
        } else if source == Path::new("/run") {
            // The cluster's own state, credentials included, is not for pods.
            fs::create_dir(copy)?;
        } else if targets.iter().any(|target| target.starts_with(&source)) {
            fs::create_dir(&copy)?;
            mirror(&source, &copy, targets)?;
        } else {
            bind(&source, &copy)?;
        }
    }
    Ok(())
}
