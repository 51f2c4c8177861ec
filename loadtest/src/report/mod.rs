//! The figures of one run.

mod chart;
mod markdown;

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use serde::Serialize;

use crate::statistics::{median_interval, quantile};

pub(crate) const ROUSE: &str = "Rouse";

#[derive(Serialize)]
pub(crate) struct Report {
    processor: String,
    cores: usize,
    /// The report is saved as it grows, so a run that fails leaves this false.
    pub(crate) complete: bool,
    pub(crate) tables: Vec<Table>,
}

#[derive(Serialize)]
pub(crate) struct Table {
    id: &'static str,
    title: String,
    figures: Vec<Figure>,
}

#[derive(Serialize)]
pub(crate) struct Figure {
    name: String,
    unit: &'static str,
    readings: Vec<Reading>,
    target: Option<Target>,
}

#[derive(Serialize)]
pub(crate) struct Reading {
    subject: &'static str,
    /// The value is the median of `rounds`.
    value: f64,
    rounds: Vec<f64>,
}

#[derive(Serialize)]
struct Target {
    /// This is true if the target is about the first reading's ratio to another.
    relative: bool,
    value: f64,
    /// A ratio lies in this interval with 95% confidence.
    interval: Option<[f64; 2]>,
    limit: f64,
    met: bool,
}

impl Report {
    pub(crate) fn new() -> io::Result<Self> {
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let processor = model.map_or("unknown", |(_, name)| name).into();
        Ok(Self {
            processor,
            cores: std::thread::available_parallelism()?.get(),
            complete: false,
            tables: Vec::new(),
        })
    }

    pub(crate) fn all_met(&self) -> bool {
        self.tables
            .iter()
            .flat_map(|table| &table.figures)
            .flat_map(|figure| &figure.target)
            .all(|target| target.met)
    }

    /// Replaces `file` in one step, and only once there is a table, so that a failed run keeps the earlier results.
    pub(crate) fn save(&self, file: &Path) -> io::Result<()> {
        if file.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let file = std::path::absolute(file)?;
        let directory = file.parent().ok_or(io::ErrorKind::InvalidFilename)?;
        let mut new =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(directory)?;
        if !self.tables.is_empty() {
            writeln!(new, "{}", serde_json::to_string_pretty(self)?)?;
            new.persist(&file)?;
        }
        Ok(())
    }

    /// Draws a chart for each table that has more than one subject.
    pub(crate) fn draw(&self, directory: &Path) -> io::Result<()> {
        fs::create_dir_all(directory)?;
        let mut comparing = self.tables.iter().filter(|table| table.subjects().len() > 1);
        comparing
            .try_for_each(|table| fs::write(directory.join(format!("{}.svg", table.id)), chart::draw(table)))
    }
}

impl Table {
    pub(crate) fn new(id: &'static str, title: impl Into<String>, figures: Vec<Figure>) -> Self {
        Self { id, title: title.into(), figures }
    }

    fn subjects(&self) -> Vec<&'static str> {
        let mut subjects = Vec::new();
        for reading in self.figures.iter().flat_map(|figure| &figure.readings) {
            subjects.extend(Some(reading.subject).filter(|subject| !subjects.contains(subject)));
        }
        subjects
    }
}

impl Reading {
    pub(crate) fn new(subject: &'static str, rounds: Vec<f64>) -> Self {
        Self { subject, value: quantile(&mut rounds.clone(), 0.5), rounds }
    }
}

impl Figure {
    /// Rouse's reading must come first.
    pub(crate) fn new(name: impl Into<String>, unit: &'static str, readings: Vec<Reading>) -> Self {
        Self { name: name.into(), unit, readings, target: None }
    }

    pub(crate) fn of(name: impl Into<String>, unit: &'static str, value: f64) -> Self {
        Self::new(name, unit, vec![Reading::new(ROUSE, vec![value])])
    }

    pub(crate) fn at_most(self, limit: f64) -> Self {
        let value = self.readings[0].value;
        Self {
            target: Some(Target { relative: false, value, interval: None, limit, met: value <= limit }),
            ..self
        }
    }

    /// Sets a limit on the ratio to the best of `rivals` that ran. Each round gives a ratio, since a machine's
    /// speed drifts less within a round than between two medians' rounds.
    pub(crate) fn within(self, limit: f64, rivals: &[&str]) -> Self {
        let against = |rival: &Reading| {
            let pairs = self.readings[0].rounds.iter().zip(&rival.rounds);
            let mut ratios = Vec::from_iter(pairs.map(|(own, theirs)| own / theirs));
            let value = quantile(&mut ratios, 0.5);
            Target {
                relative: true,
                value,
                interval: median_interval(&mut ratios),
                limit,
                met: value <= limit,
            }
        };
        let ran = self.readings.iter().filter(|reading| rivals.contains(&reading.subject));
        Self { target: ran.map(against).max_by(|a, b| a.value.total_cmp(&b.value)), ..self }
    }

    fn text(&self, value: f64) -> String {
        let decimals = match value.abs() {
            _ if self.unit.is_empty() => 0,
            ..1.0 => 2,
            ..100.0 => 1,
            _ => 0,
        };
        format!("{value:.decimals$} {}", self.unit).trim_end().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_to_the_best_rival_and_a_miss_shows_in_the_table() {
        let readings = [(ROUSE, 22.0), ("slow", 40.0), ("fast", 20.0), ("other", 1.0)];
        let readings = readings.map(|(subject, value)| Reading::new(subject, vec![value])).into();
        let figures = vec![
            Figure::new("a < b", "µs", readings).within(1.0, &["slow", "fast"]),
            Figure::of("Idle", "MiB", 9.0).at_most(15.0),
        ];
        let report = Report { tables: vec![Table::new("cost", "Cost", figures)], ..Report::new().unwrap() };
        let text = report.tables[0].to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.contains("| 1.0 µs | 1.10×, at most 1.00× | MISSED |"), "{text}");
        assert!(text.contains("| Idle | 9.0 MiB | | | | At most 15.0 MiB | Met |"), "{text}");
        assert!(!report.all_met() && chart::draw(&report.tables[0]).contains("a &lt; b"));
    }

    #[test]
    fn earlier_results_stay_until_there_is_a_new_table() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("results.json");
        fs::write(&file, "earlier").unwrap();
        let mut report = Report::new().unwrap();
        report.save(&file).unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), "earlier");
        assert!(report.save(&directory.path().join("absent/results.json")).is_err());
        report.tables.push(Table::new("cost", "Cost", Vec::new()));
        report.save(&file).unwrap();
        assert!(fs::read_to_string(&file).unwrap().contains("Cost"));
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_machine_that_slows_down_in_one_round_does_not_move_a_ratio() {
        // The slowdown happens between the two turns of the fourth round, which both medians come from.
        let own = Reading::new(ROUSE, vec![9.0, 9.0, 9.0, 18.0, 18.0, 18.0, 18.0]);
        let rival = Reading::new("rival", vec![10.0, 10.0, 10.0, 10.0, 20.0, 20.0, 20.0]);
        let figure = Figure::new("Small", "µs", vec![own, rival]).within(1.0, &["rival"]);
        let text = Table::new("cost", "Cost", vec![figure]).to_string();
        assert!(text.contains("| 18.0 µs | 10.0 µs | 0.90× (0.90 to 1.80), at most 1.00× | Met |"), "{text}");
    }
}
