//! The `rouse` command.

mod cluster;
mod commands;
mod control;
mod detach;
mod input;
mod inspect;
mod local;
mod output;
mod savings;
mod site;
mod status;
mod table;

use std::process::ExitCode;

/// A request makes a few dozen small allocations, which cost noticeably more with glibc's allocator. tcmalloc is
/// a little faster still, but takes 4 MiB more when idle and needs a C++ runtime.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    commands::dispatch().unwrap_or_else(|error| {
        eprintln!("rouse: {}", rouse_platform::describe(&*error));
        ExitCode::FAILURE
    })
}
