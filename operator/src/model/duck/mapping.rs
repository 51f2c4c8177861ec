//! Translates between a count of replicas and the fields of an object that has no `/scale`.

use rouse_api::crd::FieldMapping;
use serde_json::{Value, json};

use super::FieldPath;

#[derive(Clone, Debug)]
pub struct Mapping {
    replicas: FieldPath,
    pub(super) status: Option<FieldPath>,
    zero: Option<Zero>,
    selector: Option<String>,
}

/// An object is stopped while `path` has `value`. Starting it sets `otherwise`, or else removes the field.
#[derive(Clone, Debug)]
struct Zero {
    path: FieldPath,
    value: Value,
    otherwise: Option<Value>,
}

impl Mapping {
    /// The message of an error names a field under `setting`.
    pub(super) fn parse(setting: &str, spec: &FieldMapping) -> Result<Self, String> {
        let replicas = FieldPath::parse_writable(&format!("{setting}.replicasPath"), &spec.replicas_path)?;
        let status =
            spec.status_path.as_ref().map(|it| FieldPath::parse(&format!("{setting}.statusPath"), it));
        let status = status.transpose()?;
        let zero = spec.zero.as_ref().map(|zero| {
            // A map or a list would write fields below the path that the admin has allowed.
            let is_scalar = |value: &Value| value.is_string() || value.is_number() || value.is_boolean();
            if !is_scalar(&zero.value) || !zero.otherwise.iter().all(is_scalar) {
                return Err(format!("{setting}.zero: values must be strings, numbers or booleans"));
            }
            if zero.otherwise.as_ref() == Some(&zero.value) {
                return Err(format!("{setting}.zero.otherwise: must differ from value"));
            }
            let path = zero.path.as_ref().unwrap_or(&spec.replicas_path);
            let path = FieldPath::parse_writable(&format!("{setting}.zero.path"), path)?;
            Ok(Zero { path, value: zero.value.clone(), otherwise: zero.otherwise.clone() })
        });
        Ok(Self { zero: zero.transpose()?, replicas, status, selector: spec.selector.clone() })
    }

    pub(super) fn written(&self) -> impl Iterator<Item = &FieldPath> {
        [&self.replicas].into_iter().chain(self.zero.as_ref().map(|zero| &zero.path))
    }

    pub fn selector(&self, name: &str) -> Option<String> {
        self.selector.as_ref().map(|template| template.replace("{name}", name))
    }

    /// Returns the count that the object's spec asks for. A spec without a count stands for one replica.
    pub fn desired(&self, object: &Value) -> i32 {
        if self.is_at_zero(object) { 0 } else { count(self.replicas.get(object)).unwrap_or(1) }
    }

    /// Returns the count in effect. A stopped object's status is ignored, since it may keep an old count.
    pub fn observed(&self, object: &Value) -> i32 {
        let reported = self.status.as_ref().and_then(|path| count(path.get(object)));
        reported.filter(|_| !self.is_at_zero(object)).unwrap_or_else(|| self.desired(object))
    }

    /// Returns the field and value of a third state, such as `paused`, which scaling must not undo.
    pub fn paused_by<'a>(&'a self, object: &'a Value) -> Option<(&'a FieldPath, &'a Value)> {
        let zero = self.zero.as_ref().filter(|zero| zero.path != self.replicas)?;
        let value = zero.path.get(object);
        let otherwise = zero.otherwise.as_ref()?;
        (![&Value::Null, &zero.value, otherwise].contains(&value)).then_some((&zero.path, value))
    }

    /// Returns the merge patch that gives the object this count, or `None` if nothing has to change.
    pub fn patch(&self, object: &Value, replicas: i32) -> Option<Value> {
        let wanted = match &self.zero {
            Some(_) if replicas == 0 && self.paused_by(object).is_some() => return None,
            Some(zero) if replicas == 0 => vec![(&zero.path, zero.value.clone())],
            Some(zero) if zero.path != self.replicas && self.is_at_zero(object) => {
                vec![(&zero.path, json!(zero.otherwise)), (&self.replicas, json!(replicas))]
            }
            _ => vec![(&self.replicas, json!(replicas))],
        };
        let mut patch = None;
        for (path, value) in wanted.into_iter().filter(|(path, value)| path.get(object) != value) {
            path.set(patch.get_or_insert_default(), value);
        }
        patch
    }

    fn is_at_zero(&self, object: &Value) -> bool {
        self.zero.as_ref().is_some_and(|zero| *zero.path.get(object) == zero.value)
    }
}

fn count(value: &Value) -> Option<i32> {
    value.as_u64()?.try_into().ok()
}
