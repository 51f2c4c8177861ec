//! `rouse interceptor` becomes `rouse-interceptor`, if that lies beside it.
//!
//! The kernel maps code in large pieces, so a process also holds the neighbours of the code that it runs.
//! A binary without the other commands has fewer of those.

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

use anyhow::{Context, ensure};
use clap::Parser;

use super::{arguments, block_on, component::Flags, interceptor};

const BINARY: &str = "rouse-interceptor";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const CALLERS_VERSION: &str = "ROUSE_HANDOVER_VERSION";

/// What `rouse interceptor` runs. Use that command, and not this binary.
#[derive(Parser)]
#[command(name = BINARY, version)]
enum Alone {
    /// Routes requests, and holds them while their workloads scale from zero
    Interceptor(Flags<interceptor::Settings>),
}

/// Returns `Ok` only if this process has to do the work itself.
pub(super) fn hand_over() -> anyhow::Result<()> {
    // `cargo run` builds one binary, so the other may be of older code.
    let is_under_cargo =
        env::var_os("CARGO_PKG_NAME").is_some_and(|package| package == env!("CARGO_PKG_NAME"));
    // A package may install this binary under both names.
    let was_handed_over = env::var_os(CALLERS_VERSION).is_some();
    if is_under_cargo || was_handed_over {
        return Ok(());
    }
    let beside = env::current_exe().map(|own| own.with_file_name(BINARY));
    let Some(binary) = beside.ok().filter(|binary| binary.is_file()) else { return Ok(()) };
    // There is no going on after a failure, because `exec` has already reset SIGPIPE.
    let error = Command::new(&binary).args(env::args_os().skip(1)).env(CALLERS_VERSION, VERSION).exec();
    Err(error).with_context(|| format!("cannot run {}; replace or remove it", binary.display()))
}

pub(crate) fn take_over() -> anyhow::Result<ExitCode> {
    // Before the flags, which may differ between versions.
    if let Ok(callers) = env::var(CALLERS_VERSION) {
        ensure!(
            callers == VERSION,
            "rouse is version {callers}, but the {BINARY} beside it is {VERSION}; replace or remove that"
        );
    }
    let Alone::Interceptor(flags) = Alone::parse_from(arguments());
    block_on(interceptor::run(flags)).map(|()| ExitCode::SUCCESS)
}
