//! What was probably meant.

/// Longer text is no misspelling of a name, and would take long to compare.
const LONGEST: usize = 253;

pub(crate) fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = Some(given).filter(|given| given.len() <= LONGEST)?.to_lowercase();
    let tolerance = (given.len() / 4).clamp(1, 3);
    let alike = known.into_iter().filter(|name| name.len().abs_diff(given.len()) <= tolerance);
    let distances = alike.map(|name| (strsim::osa_distance(&given, &name.to_lowercase()), name));
    distances.filter(|(distance, _)| *distance <= tolerance).min().map(|(_, name)| name)
}

/// The end of a message, or nothing.
pub(crate) fn hint<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(given, known).map_or(String::new(), |meant| format!("; did you mean {meant}?"))
}
