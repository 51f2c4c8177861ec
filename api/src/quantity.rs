//! Parses Kubernetes quantities, so that they can be compared and added.

/// Comparing the text would not do, since the API server respells `2048Mi` as `2Gi`, and `0.5` as `500m`.
pub fn thousandths(text: &str) -> Option<i128> {
    let number = text.trim_end_matches(|unit: char| unit.is_ascii_alphabetic());
    let power = |letters: &str, unit: &str| letters.find(unit).map(|index| index as i32 + 1);
    let scale = match &text[number.len()..] {
        "" => 1.0,
        "m" => 1e-3,
        unit => match unit.strip_suffix('i') {
            Some(unit) => 1024f64.powi(power("KMGTPE", unit)?),
            None => 1000f64.powi(power("kMGTPE", unit)?),
        },
    };
    Some((number.parse::<f64>().ok()? * scale * 1e3).round() as i128)
}
