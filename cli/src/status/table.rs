//! Lays rows out in columns, as kubectl does.

use rouse_diagnosis::overview::DescribeWake;

use super::row::Row;
use crate::output::printable;

const COLUMNS: usize = 11;
const GAP: usize = 3;

pub(super) struct Table {
    first_column: usize,
    /// The widths only grow, so that later rows line up. They are zero until the header has been printed.
    widths: [usize; COLUMNS],
}

impl Table {
    pub(super) fn new(shows_namespaces: bool) -> Self {
        Self { first_column: usize::from(!shows_namespaces), widths: Default::default() }
    }

    pub(super) fn lines(&mut self, rows: &[Row]) -> String {
        let header = rows.first().filter(|_| self.widths[0] == 0);
        let header = header.map(|row| cells(row).map(|(heading, _)| heading.to_owned()));
        let shown = |(_, cell): (_, Option<String>)| printable(cell.as_deref().unwrap_or("-"));
        let lines: Vec<_> = header.into_iter().chain(rows.iter().map(|row| cells(row).map(shown))).collect();
        for line in &lines {
            for (width, cell) in self.widths.iter_mut().zip(line) {
                *width = (cell.chars().count() + GAP).max(*width);
            }
        }
        let text = |line: &[String; COLUMNS]| {
            let cells = line.iter().zip(self.widths).skip(self.first_column);
            let padded: String = cells.map(|(cell, width)| format!("{cell:width$}")).collect();
            format!("{}\n", padded.trim_end())
        };
        lines.iter().map(text).collect()
    }
}

/// Returns each column's heading, and the row's value for it if there is one.
fn cells(row: &Row) -> [(&'static str, Option<String>); COLUMNS] {
    let traffic = row.traffic.as_ref();
    let wake = row.last_wake.as_ref();
    [
        ("NAMESPACE", Some(row.namespace.to_string())),
        ("NAME", Some(row.name.to_string())),
        ("STATE", row.state.map(|state| state.to_string())),
        ("REPLICAS", row.state.map(|_| row.replicas.to_string())),
        ("HELD", traffic.map(|traffic| traffic.held.to_string())),
        ("IN-FLIGHT", traffic.map(|traffic| traffic.in_flight.to_string())),
        ("RATE", traffic.map(|traffic| format!("{}/s", traffic.requests_per_second))),
        ("PROBLEM", row.problem.clone()),
        ("LAST-WAKE", wake.map(|wake| wake.age())),
        ("TOOK", wake.map(|wake| wake.took())),
        ("CAUSE", wake.map(|wake| wake.cause())),
    ]
}
