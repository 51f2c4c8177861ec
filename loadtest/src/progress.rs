//! A bar on a terminal, and a line for each stage elsewhere.

use std::fmt::Display;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub(crate) fn new() -> Self {
        let style = ProgressStyle::with_template("{elapsed:>3} {bar:30} {msg}");
        let bar = ProgressBar::new(1).with_finish(ProgressFinish::AndClear);
        Self(bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())))
    }

    pub(crate) fn begin(&self, stage: &str, steps: usize) {
        if self.0.is_hidden() {
            eprintln!("{stage}");
        }
        self.0.set_position(0);
        self.0.set_length(steps as u64);
        self.0.set_message(stage.to_owned());
    }

    pub(crate) fn step(&self) {
        self.0.inc(1);
    }

    pub(crate) fn print(&self, text: &impl Display) {
        self.0.suspend(|| println!("\n{text}"));
    }
}
