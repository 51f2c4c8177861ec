//! Whether a stored object already is what is wanted.

use serde_json::Value;

/// Whether `stored` has all that `wanted` sets. The API server adds defaults and drops what is empty.
pub(crate) fn covers(stored: &Value, wanted: &Value) -> bool {
    match wanted {
        // Our webhook has rewritten this trigger. The digest shows a change to it.
        _ if wanted["type"].is_string() && wanted["type"] != stored["type"] && is_rewritten(stored) => true,
        Value::Object(fields) => fields.iter().all(|(name, field)| match (name.as_str(), field) {
            ("requests" | "limits", Value::Object(amounts)) => {
                amounts.iter().all(|(resource, amount)| quantity(&stored[name][resource]) == quantity(amount))
            }
            _ => covers(&stored[name], field),
        }),
        Value::Array(items) => {
            stored.as_array().map_or(0, Vec::len) == items.len()
                && items.iter().enumerate().all(|(index, item)| covers(&stored[index], item))
        }

        _ => stored == wanted || stored.is_null() && wanted == "",
    }
}

fn is_rewritten(trigger: &Value) -> bool {
    trigger["metadata"]["scalerAddress"].is_string()
}

/// In thousandths. The API server respells `2048Mi` as `2Gi`, and `0.5` as `500m`.
fn quantity(amount: &Value) -> Option<i128> {
    let text = amount.as_str()?;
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_need_no_write_but_an_edit_or_an_added_item_does() {
        let wanted = json!({"ports": [{"port": 80}], "env": [], "note": ""});
        assert!(covers(&json!({"ports": [{"port": 80, "protocol": "TCP"}], "type": "ClusterIP"}), &wanted));
        assert!(!covers(&json!({"ports": [{"port": 81}]}), &wanted));
        assert!(!covers(&json!({"ports": [{"port": 80}, {"port": 81}]}), &wanted));
    }
}
