//! The flags and the exit code of `rouse check`.

use std::{path::PathBuf, process::ExitCode};

use crate::{cluster, input::Files, inspect::check, output::Format};

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if there is an error. What is only missing from the files is a warning.

Examples:
  rouse check -f app.yaml
  helm template shop ./chart | rouse check --strict -o json -f -")]
pub(super) struct Arguments {
    /// A manifest, a directory of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE_OR_DIR", required = true, num_args = 1..)]
    paths: Vec<PathBuf>,
    /// For objects that name none
    #[arg(short, long, default_value = "default", value_parser = cluster::namespace)]
    namespace: String,
    /// Exits with 1 on warnings too
    #[arg(long)]
    strict: bool,
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

pub(super) fn run(Arguments { paths, namespace, strict, output }: Arguments) -> anyhow::Result<ExitCode> {
    let report = check::run(&Files::read(paths).sources, &namespace);
    anyhow::ensure!(report.objects + report.errors.len() > 0, "the files hold no object");
    output.print(&report)?;
    Ok(ExitCode::from(u8::from(!report.errors.is_empty() || strict && !report.warnings.is_empty())))
}
