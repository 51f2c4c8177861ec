use proptest::{collection, prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;

const FORM: &str = "multipart/form-data; boundary=\"a b\"";

/// Returns the result for the body in pieces of this size, and how much of the body was needed for it.
fn scan(content_type: &str, body: &[u8], piece: usize) -> (Scanned, usize) {
    let mut scanner = Scanner::new(Some(content_type), "model");
    let lengths = (0..body.len()).step_by(piece).map(|start| body.len().min(start.saturating_add(piece)));
    let mut results = lengths.map(|length| (scanner.scan(&body[..length]), length));
    results.find(|(scanned, _)| *scanned != Scanned::NeedsMore).unwrap_or((Scanned::Absent, body.len()))
}

fn model(content_type: &str, body: &str) -> Option<String> {
    let (whole, _) = scan(content_type, body.as_bytes(), usize::MAX);
    assert_eq!(scan(content_type, body.as_bytes(), 1).0, whole, "{body}");
    if let Scanned::Found(Value::Text(name)) = whole { Some(name) } else { None }
}

#[test]
fn only_the_top_level_model_of_json_counts() {
    for (body, expected) in [
        (r#"{"model":"a"}"#, Some("a")),
        ("\u{feff} {\r\n\t\"model\" : \"a\" ,", Some("a")),
        (r#"{"mod\u0065l":"org\/\u00e9"}"#, Some("org/é")),
        (r#"{"messages":[{"model":"b"}],"x":{"model":"c"},"model":"a"}"#, Some("a")),
        (r#"{"prompt":"\",\"model\":\"b\"}\\","model":"a"}"#, Some("a")),
        (r#"{"name":"model","models":"b"}"#, None),
        (r#"{"model":{"model":"b"}}"#, None),
        (r#"{"model":null}"#, None),
        (r#"{"x":1}{"model":"b"}"#, None),
        (r#"[{"model":"b"}]"#, None),
        (r#"{"model":"b"#, None),
        ("model=b", None),
    ] {
        assert_eq!(model("text/plain", body).as_deref(), expected, "{body}");
    }
}

#[test]
fn no_more_is_read_than_the_field() {
    assert_eq!(scan("application/json", br#"{"model":"a","prompt":"and so on"}"#, 1).1, 13);
    assert_eq!(scan("application/octet-stream", b"not JSON at all", 1).1, 1);
}

#[test]
fn a_forms_model_is_a_field_and_not_a_file_or_the_text_of_one() {
    let part = |disposition: &str, text: &str| {
        format!("--a b\r\ncontent-disposition: form-data; {disposition}\r\n\r\n{text}\r\n")
    };
    let wanted = part(r#"name="model""#, "whisper-1");
    let inner = "Content-Disposition: form-data; name=\"model\"\r\n\r\nb\r\n--a";
    for other in [
        String::new(),
        "a preamble\r\n".into(),
        part(r#"name="model"; filename="a.bin""#, "b"),
        part(r#"name="file"; filename="; name=model""#, "b"),
        part(r#"name="prompt""#, inner),
    ] {
        assert_eq!(
            model(FORM, &format!("{other}{wanted}--a b--\r\n")).as_deref(),
            Some("whisper-1"),
            "{other}"
        );
        assert_eq!(model(FORM, &format!("{other}--a b--\r\n")), None, "{other}");
    }
}

#[test]
fn fuzzed_bodies_give_the_same_however_they_are_split() {
    let form = "--a b\r\nContent-Disposition: form-data; name=model\r\n\r\na\r\n--a b--";
    rouse_testkit::fuzz::run(&[r#"{"a":[{"model":"\\\""}],"model":"b"}"#, form], |text| {
        model("application/json", text);
        model(FORM, text);
    });
}

fn value() -> impl Strategy<Value = serde_json::Value> {
    let text = || prop_oneof![Just("model".to_owned()), r#"[a-c"\\{}\[\],: é]{0,8}"#];
    let leaf =
        prop_oneof![text().prop_map(|text| json!(text)), any::<Option<bool>>().prop_map(|flag| json!(flag))];
    leaf.prop_recursive(4, 32, 4, move |inner| {
        prop_oneof![
            1 => collection::vec(inner.clone(), 0..4).prop_map(|items| json!(items)),
            3 => collection::btree_map(text(), inner, 0..4).prop_map(|members| json!(members)),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_model_is_the_one_that_serde_json_finds(value in value()) {
        for body in [format!("{value}"), format!("{value:#}")] {
            prop_assert_eq!(model("application/json", &body), value["model"].as_str().map(String::from));
        }
    }
}

#[test]
fn a_semicolon_inside_quotes_begins_no_parameter() {
    let form = "--b\r\nContent-Disposition: form-data; name=\"x; name=model\"\r\n\r\nlarge\r\n--b--\r\n";
    assert_eq!(FormScanner::new("b", "model").scan(form.as_bytes()), Scanned::NeedsMore);
}
