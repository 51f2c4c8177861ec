//! The `rouse` command.

mod commands;
mod local;

use std::process::ExitCode;

/// A request makes a few dozen small allocations, which cost noticeably more with glibc's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match commands::dispatch() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("rouse: {}", rouse_platform::describe(&*error));
            ExitCode::FAILURE
        }
    }
}
