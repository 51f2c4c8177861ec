//! Collects everything that is wrong with an object, so that one report lists it all.

use std::{fmt, time::Duration};

use kube::api::DynamicObject;
use serde::de::DeserializeOwned;

use super::{Awake, RateMetric};
use crate::{duration, service::PortRef};

const DEFAULT_RATE_GRANULARITY: Duration = Duration::from_secs(1);
const IMPOSSIBLE_SERVICE: &str = "no Service can have this name. Give only the name of one in this namespace, in at \
                                  most 63 lower-case letters, digits and hyphens";

/// A problem with one field of an object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct FieldFinding {
    /// A path such as `spec.rules[0].hosts`.
    pub field: String,
    pub message: String,
}

impl FieldFinding {
    pub fn new(field: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { field: field.into(), message: message.to_string() }
    }

    /// Returns whether a route's warning is certainly a mistake, which `rouse check` reports as an error.
    pub fn is_mistake(&self) -> bool {
        self.message == IMPOSSIBLE_SERVICE || Awake::is_unreadable(self)
    }
}

/// Why a route cannot be served.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.iter().map(FieldFinding::to_string).collect::<Vec<_>>().join("; "))]
pub struct InvalidRoute(pub Vec<FieldFinding>);

impl From<FieldFinding> for InvalidRoute {
    fn from(finding: FieldFinding) -> Self {
        Self(vec![finding])
    }
}

/// Decodes an object's `spec`, and passes the path of each field that `T` lacks to `unknown`.
pub fn decode_spec<T: DeserializeOwned>(
    object: &DynamicObject,
    mut unknown: impl FnMut(String),
) -> Result<T, FieldFinding> {
    let spec = object.data.get("spec").ok_or_else(|| FieldFinding::new("spec", "is required"))?;
    let mut report = |path: serde_ignored::Path<'_>| unknown(field_path(&path));
    serde_path_to_error::deserialize(serde_ignored::Deserializer::new(spec, &mut report)).map_err(|error| {
        match error.path().to_string().as_str() {
            "." => FieldFinding::new("spec", error.inner()),
            path => FieldFinding::new(format!("spec.{path}"), error.inner()),
        }
    })
}

fn field_path(path: &serde_ignored::Path<'_>) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => "spec".to_owned(),
        Path::Seq { parent, index } => format!("{}[{index}]", field_path(parent)),
        Path::Map { parent, key } => format!("{}.{key}", field_path(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => {
            field_path(parent)
        }
    }
}

/// The problems of one object. A check that fails records why and returns a dummy value, so that checking can go on.
#[derive(Default)]
pub struct Findings {
    pub errors: Vec<FieldFinding>,
    pub warnings: Vec<FieldFinding>,
}

impl Findings {
    pub fn error(&mut self, field: impl Into<String>, message: impl fmt::Display) {
        self.errors.push(FieldFinding::new(field, message));
    }

    pub fn warn(&mut self, field: impl Into<String>, message: impl fmt::Display) {
        self.warnings.push(FieldFinding::new(field, message));
    }

    /// Decodes the spec. An unknown field is only a warning, since the installed CRD may be newer than this binary.
    pub(super) fn decode<T: DeserializeOwned>(&mut self, object: &DynamicObject) -> Result<T, FieldFinding> {
        decode_spec(object, |field| self.warn(field, "is not a known field, and is ignored"))
    }

    /// Checks a part that the route can do without. Its errors become warnings and the part is dropped.
    pub(super) fn optional<T>(&mut self, part: &str, check: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let mut inner = Self::default();
        let value = check(&mut inner);
        self.warnings.append(&mut inner.warnings);
        let usable = inner.errors.is_empty();
        for error in inner.errors {
            self.warn(error.field, format!("{}; {part} is ignored", error.message));
        }
        usable.then_some(value)
    }

    pub(super) fn duration(&mut self, field: &str, text: Option<&str>) -> Option<Duration> {
        duration::parse(text?).map_err(|error| self.error(field, error)).ok()
    }

    pub(super) fn require_name<'a>(&mut self, field: &str, name: &'a str) -> &'a str {
        if name.is_empty() {
            self.error(field, "must not be empty");
        }
        name
    }

    /// A name that no Service can have is only a warning, because a fallback may still answer the route's requests.
    pub(super) fn service<'a>(&mut self, field: &str, name: &'a str) -> &'a str {
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        if name.len() > 63 || !name.bytes().all(is_allowed) || name.starts_with('-') || name.ends_with('-') {
            self.warn(field, IMPOSSIBLE_SERVICE);
        }
        self.require_name(field, name)
    }

    pub(super) fn port(&mut self, parent: &str, number: Option<i32>, name: Option<&str>) -> PortRef {
        match (number, name) {
            (Some(number), None) => match u16::try_from(number) {
                Ok(number @ 1..) => return PortRef::Number(number),
                _ => self.error(format!("{parent}.port"), format!("{number} is not between 1 and 65535")),
            },
            (None, Some(name)) => {
                return PortRef::Name(self.require_name(&format!("{parent}.portName"), name).into());
            }
            _ => self.error(parent, "set either port or portName"),
        }
        PortRef::Number(0)
    }

    pub(super) fn require_at_least(&mut self, field: &str, value: i32, least: i32) -> usize {
        if value < least {
            self.error(field, format!("must be at least {least}, not {value}"));
        }
        value.unsigned_abs() as usize
    }

    /// Reads a rate metric. Go clients write an unset duration as `0s`, so zero takes the default too.
    pub(super) fn rate(
        &mut self,
        target: i64,
        window: Option<&str>,
        granularity: Option<&str>,
    ) -> RateMetric {
        let window = self.duration("spec.scalingMetric.requestRate.window", window);
        let granularity = self.duration("spec.scalingMetric.requestRate.granularity", granularity);
        RateMetric {
            target,
            window: window.and_then(duration::positive).unwrap_or(super::DEFAULT_RATE_WINDOW),
            granularity: granularity.and_then(duration::positive).unwrap_or(DEFAULT_RATE_GRANULARITY),
        }
    }
}
