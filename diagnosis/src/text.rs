//! Helpers for wording messages: plurals, and guesses at what a misspelt name meant.

/// Longer text is no misspelling of a Kubernetes name, and would take long to compare.
const MAX_NAME_BYTES: usize = 253;

/// Returns text such as "1 request" or "2 requests".
pub fn count<N: std::fmt::Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    format!("{number} {noun}{}", if number == N::from(1) { "" } else { "s" })
}

/// Returns the known name that is closest to `given`, if the two are close enough for a typo.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if given.len() > MAX_NAME_BYTES {
        return None;
    }
    let given = given.to_lowercase();
    let tolerance = (given.len() / 4).clamp(1, 3);
    let alike = known.into_iter().filter(|name| name.len().abs_diff(given.len()) <= tolerance);
    let distances = alike.map(|name| (strsim::osa_distance(&given, &name.to_lowercase()), name));
    distances.filter(|(distance, _)| *distance <= tolerance).min().map(|(_, name)| name)
}

/// Returns "; did you mean NAME?" for the end of a message, or an empty string if no known name is close.
pub fn hint<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(given, known).map_or(String::new(), |meant| format!("; did you mean {meant}?"))
}
