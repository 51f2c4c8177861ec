//! A table that reads well both on a terminal and in the docs.

use std::fmt;

use super::{Figure, Table, Target};

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subjects = self.subjects();
        let judged = self.figures.iter().any(|figure| figure.target.is_some());
        let head = [&*self.title].into_iter().chain(subjects.iter().copied()).chain(["Target", ""]);
        let mut rows = vec![head.map(String::from).collect::<Vec<_>>()];
        rows.extend(self.figures.iter().map(|figure| figure.cells(&subjects)));
        let columns = 0..subjects.len() + if judged { 3 } else { 1 };
        let widths: Vec<_> =
            columns.map(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0)).collect();
        rows.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
        for row in rows {
            row.iter().zip(&widths).try_for_each(|(cell, width)| write!(f, "| {cell:width$} "))?;
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

impl Figure {
    fn cells(&self, subjects: &[&str]) -> Vec<String> {
        let values = subjects.iter().map(|subject| {
            let reading = self.readings.iter().find(|reading| reading.subject == *subject);
            reading.map_or(String::new(), |reading| self.text(reading.value))
        });
        let verdict = self.target.as_ref().map(|Target { relative, value, interval, limit, met }| {
            let target = if *relative {
                let interval =
                    interval.map_or(String::new(), |[low, high]| format!(" ({low:.2} to {high:.2})"));
                format!("{value:.2}×{interval}, at most {limit:.2}×")
            } else {
                format!("At most {}", self.text(*limit))
            };
            [target, if *met { "Met" } else { "MISSED" }.into()]
        });
        [self.name.clone()].into_iter().chain(values).chain(verdict.unwrap_or_default()).collect()
    }
}
