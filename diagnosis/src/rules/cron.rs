//! Finds what KEDA would refuse in a `cron` trigger, which users of office hours often begin with.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;

/// These are a schedule's fields, each with its least and its greatest value.
const FIELDS: [(&str, u32, u32); 5] = [
    ("minute", 0, 59),
    ("hour", 0, 23),
    ("day of the month", 1, 31),
    ("month", 1, 12),
    ("day of the week", 0, 6),
];

/// Returns each key of the trigger's metadata that is wrong, with the reason.
pub(crate) fn faults(metadata: &BTreeMap<String, String>) -> impl Iterator<Item = (&'static str, String)> {
    ["start", "end", "timezone"].into_iter().filter_map(|key| {
        let fault = match metadata.get(key) {
            None => Some("is required".to_owned()),
            Some(zone) if key == "timezone" => {
                let is_known = zone == "Local" || TimeZone::get(zone).is_ok();
                (!is_known).then(|| format!("{zone:?} is not a time zone such as Europe/Berlin"))
            }
            Some(schedule) => schedule_fault(schedule),
        };
        Some((key, fault?))
    })
}

fn schedule_fault(schedule: &str) -> Option<String> {
    let fields = Vec::from_iter(schedule.split_whitespace().filter(|word| !word.contains("TZ=")));
    if fields.len() != FIELDS.len() {
        return Some(format!(r#"{schedule:?} does not have five fields, as "0 8 * * 1-5" has"#));
    }
    fields.iter().zip(FIELDS).find_map(|(field, (name, least, greatest))| {
        let ranges = field.split(',').filter_map(|item| item.split('/').next());
        let mut numbers =
            ranges.flat_map(|range| range.split('-')).filter_map(|value| value.parse::<u32>().ok());
        let number = numbers.find(|number| !(least..=greatest).contains(number))?;
        Some(format!("the {name} must be from {least} to {greatest}, not {number}"))
    })
}
