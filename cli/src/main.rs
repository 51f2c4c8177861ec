//! The `rouse` command.

mod cluster;
mod commands;
mod input;
mod inspect;
mod local;
mod output;
mod status;

use std::{process::ExitCode, thread, time::Duration};

/// A request makes a few dozen small allocations, which cost noticeably more with glibc's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RELEASE_INTERVAL: Duration = Duration::from_secs(5);

fn main() -> ExitCode {
    // The allocator gives memory back only while it is in use, so an idle process would keep its peak.
    thread::spawn(|| {
        loop {
            thread::sleep(RELEASE_INTERVAL);
            mimalloc::collect(true);
        }
    });
    commands::dispatch().unwrap_or_else(|error| {
        eprintln!("rouse: {}", rouse_platform::describe(&*error));
        ExitCode::FAILURE
    })
}
