//! Reads a collector's settings, whether they come from annotations, labels or a trigger's metadata.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use rouse_api::duration;

/// Settings that note which keys are read, so that the unread ones can be reported.
pub(super) struct Keys {
    values: BTreeMap<String, String>,
    /// An error puts this prefix before a key, so that it names the key as the user wrote it.
    prefix: String,
    read: RefCell<BTreeSet<String>>,
}

impl Keys {
    pub(super) fn new(prefix: String, values: BTreeMap<String, String>) -> Self {
        Self { values, prefix, read: RefCell::default() }
    }

    pub(super) fn fault(&self, key: &str, fault: impl std::fmt::Display) -> String {
        format!("{}{key}: {fault}", self.prefix)
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.read.borrow_mut().insert(key.into());
        self.values.get(key).map(|value| value.trim())
    }

    pub(super) fn require(&self, key: &str) -> Result<&str, String> {
        self.get(key).filter(|value| !value.is_empty()).ok_or_else(|| self.fault(key, "is missing. Add it"))
    }

    pub(super) fn parsed<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.get(key).map(parse).transpose().map_err(|fault| self.fault(key, fault))
    }

    pub(super) fn duration(&self, key: &str) -> Result<Option<Duration>, String> {
        self.parsed(key, |text| duration::parse(text).map_err(|error| error.to_string()))
    }

    pub(super) fn number(&self, key: &str) -> Result<Option<f64>, String> {
        self.parsed(key, |text| {
            let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
            number.ok_or(format!("{text:?} is not a number, 0 or more"))
        })
    }

    /// Returns the keys that were asked for, whether or not they are set.
    pub(super) fn read(&self) -> BTreeSet<String> {
        self.read.borrow().clone()
    }
}
