//! Printing for people and for programs.

use std::io::{self, Write};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

/// Returns false once the reader has gone, as `head` does. That is no error.
pub(crate) fn print(text: &str) -> io::Result<bool> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

impl Format {
    pub(crate) fn print(self, report: &(impl std::fmt::Display + serde::Serialize)) -> anyhow::Result<()> {
        print(&match self {
            Self::Text => report.to_string(),
            Self::Json => serde_json::to_string_pretty(report)? + "\n",
        })?;
        Ok(())
    }
}

/// Others' text must not steer the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}
