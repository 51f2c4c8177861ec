//! Prints results as text or as JSON.

use std::{
    fmt::Display,
    io::{self, Write},
};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

/// Returns false if the reader has closed the pipe, as `head` does. That is not an error.
pub(crate) fn print(text: &str) -> anyhow::Result<bool> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}

impl Format {
    pub(crate) fn print(self, report: &(impl Display + serde::Serialize)) -> anyhow::Result<()> {
        print(&match self {
            Self::Text => report.to_string(),
            Self::Json => serde_json::to_string_pretty(report)? + "\n",
        })?;
        Ok(())
    }
}

/// Replaces control characters, so that text from a file or a cluster cannot send commands to the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// Prints a line. It ignores errors, so that local mode still stops its processes if the output is closed.
pub(crate) fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}
