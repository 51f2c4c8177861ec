//! Lays text out in columns, as kubectl does.

use crate::output::printable;

const GAP: usize = 3;

/// The widths only grow, so that lines which are printed later line up.
#[derive(Default)]
pub(crate) struct Table {
    widths: Vec<usize>,
}

impl Table {
    /// Each row has its cells with their headings, which are printed before the first row.
    pub(crate) fn lines(&mut self, rows: Vec<Vec<(&str, String)>>) -> String {
        let heading = |(heading, _): &(&str, String)| heading.to_uppercase().replace(' ', "-");
        let header =
            rows.first().filter(|_| self.widths.is_empty()).map(|row| row.iter().map(heading).collect());
        let rows = rows.iter().map(|row| row.iter().map(|(_, cell)| printable(cell)).collect());
        let lines: Vec<Vec<String>> = header.into_iter().chain(rows).collect();
        for line in &lines {
            self.widths.resize(line.len().max(self.widths.len()), 0);
            for (width, cell) in self.widths.iter_mut().zip(line) {
                *width = (cell.chars().count() + GAP).max(*width);
            }
        }
        let text = |line: &Vec<String>| {
            let padded: String =
                line.iter().zip(&self.widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            format!("{}\n", padded.trim_end())
        };
        lines.iter().map(text).collect()
    }
}
