//! Lays rows out in columns, as kubectl does.

use rouse_diagnosis::overview::DescribeWake;

use super::row::Row;
use crate::output::printable;

const HEADER: [&str; 11] = [
    "NAMESPACE",
    "NAME",
    "STATE",
    "REPLICAS",
    "HELD",
    "IN-FLIGHT",
    "RATE",
    "PROBLEM",
    "LAST-WAKE",
    "TOOK",
    "CAUSE",
];
const GAP: usize = 3;

pub(super) struct Table {
    first_column: usize,
    /// The widths only grow, so that later rows line up. They are zero until the header has been printed.
    widths: [usize; HEADER.len()],
}

impl Table {
    pub(super) fn new(shows_namespaces: bool) -> Self {
        Self { first_column: usize::from(!shows_namespaces), widths: Default::default() }
    }

    pub(super) fn lines(&mut self, rows: &[Row]) -> String {
        let header = (self.widths[0] == 0 && !rows.is_empty()).then(|| HEADER.map(String::from));
        let lines: Vec<_> = header.into_iter().chain(rows.iter().map(cells)).collect();
        for line in &lines {
            for (width, cell) in self.widths.iter_mut().zip(line) {
                *width = (cell.chars().count() + GAP).max(*width);
            }
        }
        let text = |line: &[String; HEADER.len()]| {
            let cells = line.iter().zip(self.widths).skip(self.first_column);
            cells.map(|(cell, width)| format!("{cell:width$}")).collect::<String>().trim_end().to_owned()
                + "\n"
        };
        lines.iter().map(text).collect()
    }
}

fn cells(row: &Row) -> [String; HEADER.len()] {
    let Row { namespace, name, state, replicas, traffic, last_wake, problem, .. } = row;
    let traffic = traffic.as_ref();
    let wake = last_wake.as_ref();
    let cells = [
        Some(namespace.to_string()),
        Some(name.to_string()),
        state.map(|state| state.to_string()),
        state.map(|_| replicas.to_string()),
        traffic.map(|traffic| traffic.held.to_string()),
        traffic.map(|traffic| traffic.in_flight.to_string()),
        traffic.map(|traffic| format!("{}/s", traffic.requests_per_second)),
        problem.clone(),
        wake.map(|wake| wake.age()),
        wake.map(|wake| wake.took()),
        wake.map(|wake| wake.cause()),
    ];
    cells.map(|cell| cell.map_or("-".into(), |text| printable(&text)))
}
