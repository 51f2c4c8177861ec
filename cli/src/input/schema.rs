//! Validates an object against its CRD, as the API server does for `kubectl apply`.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet, VecDeque},
    sync::LazyLock,
};

use kube_cel::{CompiledSchema, compile_schema, validate_compiled};
use regex::Regex;
use rouse_api::{route::FieldFinding, scaled_object::group_of};
use rouse_diagnosis::text;
use serde_json::{Map, Value, json};

/// Old releases of the add-on had these fields, and stored objects may still have them.
const RETIRED: [&str; 2] = ["spec.host", "spec.scaleTargetRef.deployment"];
/// More findings for one object would help nobody, and looking up the line of each takes time.
const MAX_FINDINGS: usize = 100;
const LABEL_PATTERN: &str = r"^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$";
const KEY_PATTERN: &str = r"^([a-z0-9.-]{1,253}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
const NAME_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

static SCHEMAS: LazyLock<Vec<Schema>> =
    LazyLock::new(|| rouse_api::crd::definitions().iter().map(|it| Schema::new(&json!(it.spec))).collect());

thread_local! {
    static PATTERNS: RefCell<HashMap<String, Option<Regex>>> = RefCell::default();
}

pub(crate) struct Schema {
    api_version: String,
    name: String,
    schema: Value,
    rules: CompiledSchema,
}

#[derive(Default)]
pub(crate) struct Violations {
    /// These fields are not in the schema.
    pub(crate) unknown: Vec<FieldFinding>,
    /// These fields are in `RETIRED`, and only cause a warning.
    pub(crate) retired: Vec<FieldFinding>,
    pub(crate) invalid: Vec<FieldFinding>,
}

impl Violations {
    fn is_full(&self) -> bool {
        self.unknown.len() + self.invalid.len() >= MAX_FINDINGS
    }
}

/// Returns `None` for another project's kind, and an error for what looks like a misspelt kind of Rouse's.
pub(crate) fn find(api_version: &str, kind: &str) -> Result<Option<&'static Schema>, FieldFinding> {
    let group = group_of(api_version);
    let mut siblings = SCHEMAS.iter().filter(|known| group_of(&known.api_version) == group).peekable();
    match SCHEMAS.iter().find(|known| known.name == kind) {
        Some(known) if known.api_version == api_version => Ok(Some(known)),
        Some(known)
            if group.is_empty()
                || group.contains("keda")
                || text::nearest(group, [group_of(&known.api_version)]).is_some() =>
        {
            Err(FieldFinding::new("apiVersion", format!("must be {} for this kind", known.api_version)))
        }
        None if siblings.peek().is_some() => {
            let hint = text::hint(kind, siblings.map(|known| &*known.name));
            Err(FieldFinding::new("kind", format!("{kind:?} is not a kind of {group}{hint}")))
        }
        _ => Ok(None),
    }
}

impl Schema {
    fn new(spec: &Value) -> Self {
        let version = &spec["versions"][0];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut schema = version["schema"]["openAPIV3Schema"].clone();
        for name in ["apiVersion", "kind", "status"] {
            schema["properties"][name] = json!({});
        }
        schema["properties"]["metadata"] = metadata_schema();
        schema["required"] = json!(["metadata", "spec"]);
        let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
        Self { api_version, name: text(&spec["names"]["kind"]), rules: compile_schema(&schema), schema }
    }

    pub(crate) fn validate(&self, object: &Value) -> Violations {
        let mut found = Violations::default();
        self.walk(&self.schema, object, "", &mut found);
        // A misspelt or invalid field would break the CEL rules too, and is the clearer thing to report.
        if found.unknown.is_empty()
            && found.invalid.is_empty()
            && let Err(errors) = validate_compiled(&self.rules, object, None)
        {
            let errors = errors.into_vec().into_iter();
            found.invalid.extend(errors.map(|error| FieldFinding::new(error.field_path, error.message)));
        }
        found
    }

    fn walk(&self, schema: &Value, value: &Value, path: &str, found: &mut Violations) {
        if found.is_full() {
            return;
        }
        let fault = wrong_type(schema, value).or_else(|| out_of_bounds(schema, value));
        if let Some(fault) = fault.or_else(|| unmatched_pattern(schema, value)) {
            return found.invalid.push(FieldFinding::new(path, fault));
        }
        match value {
            Value::Object(fields) => self.walk_fields(schema, fields, path, found),
            Value::Array(items) => {
                let mut seen = HashSet::new();
                for (index, item) in items.iter().enumerate() {
                    let path = format!("{path}[{index}]");
                    self.walk(&schema["items"], item, &path, found);
                    if schema["x-kubernetes-list-type"] == "set" && !seen.insert(item) {
                        found.invalid.push(FieldFinding::new(path, format!("{item} is in the list twice")));
                    }
                }
            }
            _ => {}
        }
    }

    fn walk_fields(&self, schema: &Value, fields: &Map<String, Value>, path: &str, found: &mut Violations) {
        let known = schema["properties"].as_object();
        let mut meant = Vec::new();
        for (name, value) in fields {
            if found.is_full() {
                return;
            }
            let field = child_path(path, name);
            match known.map(|known| (known, known.get(name))) {
                None => {
                    self.walk(&schema["propertyNames"], &json!(name), &field, found);
                    self.walk(&schema["additionalProperties"], value, &field, found);
                }
                Some((_, Some(schema))) => self.walk(schema, value, &field, found),
                Some(_) if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
                Some(_) if self.name == "HTTPScaledObject" && RETIRED.contains(&&*field) => {
                    let message = "is from an old release of the add-on, and has no effect";
                    found.retired.push(FieldFinding::new(field, message));
                }
                Some((known, None)) => {
                    let nearest = text::nearest(name, known.keys().map(String::as_str));
                    meant.extend(nearest);
                    let guess = nearest.map(String::from).or_else(|| find_field(name, &self.schema));
                    let hint = guess.map_or(String::new(), |guess| format!("; did you mean {guess}?"));
                    let message = format!("is not a field of {}{hint}", self.name);
                    found.unknown.push(FieldFinding::new(field, message));
                }
            }
        }
        // A required field that is only misspelt has been reported above.
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let missing = required.filter(|name| !fields.contains_key(*name) && !meant.contains(name));
        let missing = missing.filter(|name| schema["properties"][name]["default"].is_null());
        found.invalid.extend(missing.map(|name| FieldFinding::new(child_path(path, name), "is required")));
    }
}

/// Returns the API server's own rules for the metadata, which a CRD's schema does not describe.
fn metadata_schema() -> Value {
    let name = |longest: usize| json!({"type": "string", "pattern": NAME_PATTERN, "maxLength": longest});
    let key = json!({"pattern": KEY_PATTERN});
    let map = |value: Value| json!({"type": "object", "additionalProperties": value, "propertyNames": key});
    let properties = json!({
        "name": name(253),
        "namespace": name(63),
        "labels": map(json!({"type": "string", "pattern": LABEL_PATTERN})),
        "annotations": map(json!({"type": "string"})),
        "creationTimestamp": {}, "deletionGracePeriodSeconds": {}, "deletionTimestamp": {}, "finalizers": {},
        "generateName": {}, "generation": {}, "managedFields": {}, "ownerReferences": {},
        "resourceVersion": {}, "selfLink": {}, "uid": {},
    });
    json!({"type": "object", "required": ["name"], "properties": properties})
}

/// Returns the labels and annotations of any kind that YAML reads as numbers or booleans, which the API server refuses.
pub(crate) fn unquoted_metadata(object: &Value) -> Vec<FieldFinding> {
    let text = json!({"type": "string"});
    let findings = ["labels", "annotations"].into_iter().flat_map(|map| {
        let entries =
            object["metadata"][map].as_object().into_iter().flatten().filter(|(_, it)| !it.is_null());
        entries.map(move |(key, value)| (format!("metadata.{map}.{key}"), value))
    });
    let findings =
        findings.filter_map(|(field, value)| Some(FieldFinding::new(field, wrong_type(&text, value)?)));
    findings.take(MAX_FINDINGS).collect()
}

fn child_path(path: &str, name: &str) -> String {
    if path.is_empty() { name.into() } else { format!("{path}.{name}") }
}

/// Returns the path of the shallowest field of this name, as a guess for a field that is indented wrongly.
fn find_field(name: &str, root: &Value) -> Option<String> {
    let mut queue = VecDeque::from([(String::new(), root)]);
    while let Some((path, schema)) = queue.pop_front() {
        for (known, child) in schema["properties"].as_object().into_iter().flatten() {
            match child.get("items") {
                _ if known == name => return Some(child_path(&path, name)),
                Some(item) => queue.push_back((child_path(&path, known) + "[]", item)),
                None => queue.push_back((child_path(&path, known), child)),
            }
        }
    }
    None
}

fn wrong_type(schema: &Value, value: &Value) -> Option<String> {
    let (fits, wanted) = match schema["type"].as_str().unwrap_or_default() {
        "object" => (value.is_object(), "a map"),
        "array" => (value.is_array(), "a list"),
        "string" => (value.is_string(), "text"),
        "integer" if schema["format"] == "int32" && value.is_i64() => {
            (value.as_i64().is_some_and(|it| i32::try_from(it).is_ok()), "a whole number of 32 bits")
        }
        "integer" => (value.is_i64(), "a whole number"),
        "boolean" => (value.is_boolean(), "true or false"),
        _ if schema["x-kubernetes-int-or-string"] == true => {
            (value.is_i64() || value.is_string(), "text or a whole number")
        }
        _ => (true, ""),
    };
    (!fits).then(|| match value {
        Value::Object(_) => format!("must be {wanted}, not a map"),
        Value::Array(_) => format!("must be {wanted}, not a list"),
        Value::Number(_) | Value::Bool(_) if wanted == "text" => {
            format!("must be text; put {value} in quotes")
        }
        _ => format!("must be {wanted}, not {value}"),
    })
}

fn out_of_bounds(schema: &Value, value: &Value) -> Option<String> {
    if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(value)) {
        let choices: Vec<_> = choices.iter().filter_map(Value::as_str).collect();
        return Some(format!("must be one of {}, not {value}", choices.join(", ")));
    }
    let (size, [least, most], unit) = match value {
        Value::Number(number) => (number.as_f64()?, ["minimum", "maximum"], ""),
        Value::String(text) => (text.chars().count() as f64, ["minLength", "maxLength"], " characters long"),
        Value::Array(items) => (items.len() as f64, ["minItems", "maxItems"], " items long"),
        _ => return None,
    };
    match (schema[least].as_f64(), schema[most].as_f64()) {
        (Some(least), _) if size < least => Some(format!("must be at least {least}{unit}, not {size}")),
        (_, Some(most)) if size > most => Some(format!("must be at most {most}{unit}, not {size}")),
        _ => None,
    }
}

fn unmatched_pattern(schema: &Value, value: &Value) -> Option<String> {
    let pattern = schema["pattern"].as_str()?;
    let text = value.as_str()?;
    let is_match = PATTERNS.with_borrow_mut(|compiled| {
        let regex = compiled.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).ok());
        regex.as_ref().is_none_or(|regex| regex.is_match(text))
    });
    (!is_match).then(|| match pattern {
        NAME_PATTERN => format!("{value} must be lower-case letters, digits, - and ."),
        LABEL_PATTERN | KEY_PATTERN => format!(
            "{value} must be at most 63 letters, digits, -, _ and ., with a letter or a digit at each end"
        ),
        _ => format!("{value} must match {pattern}"),
    })
}
