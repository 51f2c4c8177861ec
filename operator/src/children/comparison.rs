//! Whether a stored object already is what is wanted.

use serde_json::Value;

use crate::quantity::thousandths;

/// Whether `stored` has all that `wanted` sets. The API server adds defaults and drops what is empty.
pub(crate) fn covers(stored: &Value, wanted: &Value) -> bool {
    match wanted {
        // Our webhook has rewritten this trigger. The digest shows a change to it.
        _ if wanted["type"].is_string() && wanted["type"] != stored["type"] && is_rewritten(stored) => true,
        Value::Object(fields) => fields.iter().all(|(name, field)| match (name.as_str(), field) {
            ("requests" | "limits", Value::Object(amounts)) => amounts
                .iter()
                .all(|(resource, amount)| thousandths(&stored[name][resource]) == thousandths(amount)),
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
