//! The `rouse` command.

mod commands;
mod local;

use std::process::ExitCode;

fn main() -> ExitCode {
    match commands::dispatch() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("rouse: {}", rouse_platform::describe(&*error));
            ExitCode::FAILURE
        }
    }
}
