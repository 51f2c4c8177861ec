//! Rows in columns, as kubectl prints them.

use super::Row;
use crate::output::printable;
use rouse_diagnosis::overview::DescribeWake;

const HEAD: [&str; 11] = [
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
    /// They only grow, so that later rows line up. Zero until the head has been printed.
    widths: [usize; HEAD.len()],
}

impl Table {
    pub(super) fn new(shows_namespaces: bool) -> Self {
        Self { first_column: usize::from(!shows_namespaces), widths: Default::default() }
    }

    pub(super) fn lines(&mut self, rows: &[Row]) -> String {
        let head = (self.widths[0] == 0 && !rows.is_empty()).then(|| HEAD.map(String::from));
        let lines: Vec<_> = head.into_iter().chain(rows.iter().map(cells)).collect();
        for line in &lines {
            self.widths
                .iter_mut()
                .zip(line)
                .for_each(|(width, cell)| *width = (cell.chars().count() + GAP).max(*width));
        }
        let text = |line: &[String; HEAD.len()]| {
            let cells = line.iter().zip(self.widths).skip(self.first_column);
            cells.map(|(cell, width)| format!("{cell:width$}")).collect::<String>().trim_end().to_owned()
                + "\n"
        };
        lines.iter().map(text).collect()
    }
}

fn cells(
    Row { namespace, name, state, replicas, traffic, last_wake, problem, .. }: &Row,
) -> [String; HEAD.len()] {
    let (traffic, wake) = (traffic.as_ref(), last_wake.as_ref());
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
