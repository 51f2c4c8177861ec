//! Settings from flags and environment variables.
//!
//! A component declares each setting where it reads it. The same code, run on empty input, lists
//! the settings for `--help` and for the manual, so the three cannot drift apart.

mod value;

use std::{collections::HashMap, fmt::Display};

pub use value::Value;

pub trait Configure: Sized {
    /// Reads the settings. It must ask for the same ones whatever their values, or `--help` would miss some.
    fn read(settings: &mut Settings) -> Self;
}

#[derive(Clone, Debug)]
pub struct Setting {
    /// The flag's name, without its leading dashes.
    pub flag: String,
    pub variable: Option<&'static str>,
    pub help: String,
    pub default: Option<&'static str>,
    pub required: bool,
    /// If true, the flag without a value means `true`.
    pub switch: bool,
}

/// Returns every setting that `C` reads.
pub fn describe<C: Configure>() -> Vec<Setting> {
    let mut settings = Settings::new(HashMap::new(), HashMap::new());
    C::read(&mut settings);
    settings.declared
}

#[derive(Debug, thiserror::Error)]
#[error("invalid settings:{}", .0.iter().fold(String::new(), |list, problem| list + "\n  - " + problem))]
pub struct InvalidSettings(Vec<String>);

/// The given flags and variables. A bad value is recorded and replaced by a default, so one run reports every problem.
pub struct Settings {
    flags: HashMap<String, String>,
    variables: HashMap<String, String>,
    declared: Vec<Setting>,
    problems: Vec<String>,
    warnings: Vec<String>,
}

impl Settings {
    pub fn new(flags: HashMap<String, String>, variables: HashMap<String, String>) -> Self {
        Self { flags, variables, declared: Vec::new(), problems: Vec::new(), warnings: Vec::new() }
    }

    /// Returns the configuration, and warnings to log once logging has started.
    pub fn load<C: Configure>(mut self) -> Result<(C, Vec<String>), InvalidSettings> {
        let config = C::read(&mut self);
        if self.problems.is_empty() {
            Ok((config, self.warnings))
        } else {
            Err(InvalidSettings(self.problems))
        }
    }

    /// Declares an environment variable and a flag named after it: `KEDA_HTTP_PROXY_PORT` gives `--proxy-port`.
    pub fn variable(&mut self, name: &'static str, help: &str) -> Reading<'_> {
        let flag = name.strip_prefix("KEDA_HTTP_").unwrap_or(name).to_lowercase().replace('_', "-");
        self.reading(flag, Some(name), help)
    }

    /// Declares a flag that has no variable.
    pub fn flag(&mut self, name: &'static str, help: &str) -> Reading<'_> {
        self.reading(name.to_owned(), None, help)
    }

    /// Reports a problem that no single setting shows, such as two that conflict.
    pub fn problem(&mut self, message: impl Display) {
        self.problems.push(message.to_string());
    }

    pub fn warn(&mut self, message: impl Display) {
        self.warnings.push(message.to_string());
    }

    fn reading(&mut self, flag: String, variable: Option<&'static str>, help: &str) -> Reading<'_> {
        let setting =
            Setting { flag, variable, help: help.to_owned(), default: None, required: false, switch: false };
        Reading { settings: self, setting, aliases: Vec::new() }
    }
}

#[must_use]
pub struct Reading<'a> {
    settings: &'a mut Settings,
    setting: Setting,
    aliases: Vec<&'static str>,
}

impl Reading<'_> {
    /// Adds a variable that is read when the setting is otherwise unset.
    pub fn alias(mut self, variable: &'static str) -> Self {
        self.setting.help += &format!(" Also read from `{variable}`.");
        self.aliases.push(variable);
        self
    }

    pub fn optional<T: Value>(self) -> Option<T> {
        self.finish()
    }

    pub fn or<T: Value + Default>(mut self, default: &'static str) -> T {
        self.setting.default = Some(default).filter(|default| !default.is_empty());
        self.finish().or_else(|| T::parse(default).ok()).unwrap_or_default()
    }

    pub fn required<T: Value + Default>(mut self) -> T {
        self.setting.required = true;
        self.finish().unwrap_or_default()
    }

    /// Accepts a setting that has no effect, with a warning that repeats its help.
    pub fn ignored(self) {
        if let Some((source, _)) = self.given() {
            self.settings.warn(format!("{source}: {}", self.setting.help));
        }
        self.finish::<String>();
    }

    /// Returns the flag or variable that was given, and its text. Charts often render an unset value as an empty one.
    fn given(&self) -> Option<(String, String)> {
        let flag = &self.setting.flag;
        let flag = self.settings.flags.get(flag).map(|text| (format!("--{flag}"), text));
        let variables = self.setting.variable.iter().chain(&self.aliases);
        let variables =
            variables.filter_map(|&name| Some((name.to_owned(), self.settings.variables.get(name)?)));
        let mut given =
            flag.into_iter().chain(variables).map(|(source, text)| (source, text.trim().to_owned()));
        given.find(|(_, text)| !text.is_empty())
    }

    fn finish<T: Value>(mut self) -> Option<T> {
        let value = match self.given() {
            Some((source, text)) => {
                T::parse(&text).map_err(|error| self.settings.problem(format!("{source}: {error}"))).ok()
            }
            None => {
                if let Some(variable) = self.setting.variable.filter(|_| self.setting.required) {
                    self.settings.problem(format!("{variable} (or --{}) is required", self.setting.flag));
                }
                None
            }
        };
        self.setting.switch = T::SWITCH;
        self.settings.declared.push(self.setting);
        value
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[derive(Debug, PartialEq)]
    struct Example {
        port: u16,
        timeout: Duration,
        verbose: bool,
    }

    impl Configure for Example {
        fn read(settings: &mut Settings) -> Self {
            settings.variable("PROFILE", "Ignored.").ignored();
            Self {
                port: settings.variable("KEDA_HTTP_MY_PORT", "A port.").alias("OLD_PORT").required(),
                timeout: settings.variable("KEDA_HTTP_TIMEOUT", "A timeout.").or("5s"),
                verbose: settings.flag("verbose", "A switch.").or("false"),
            }
        }
    }

    fn load(
        flags: &[(&str, &str)],
        variables: &[(&str, &str)],
    ) -> Result<(Example, Vec<String>), InvalidSettings> {
        let map =
            |pairs: &[(&str, &str)]| pairs.iter().map(|&(name, text)| (name.into(), text.into())).collect();
        Settings::new(map(flags), map(variables)).load()
    }

    #[test]
    fn a_flag_beats_a_variable_which_beats_its_alias() {
        let variables = [("KEDA_HTTP_MY_PORT", "2"), ("OLD_PORT", "3")];
        assert_eq!(load(&[("my-port", "1")], &variables).unwrap().0.port, 1);
        assert_eq!(load(&[], &variables).unwrap().0.port, 2);
        assert_eq!(load(&[], &variables[1..]).unwrap().0.port, 3);
    }

    #[test]
    fn an_empty_value_takes_the_default_and_an_ignored_one_warns() {
        let loaded =
            load(&[], &[("OLD_PORT", "3"), ("KEDA_HTTP_TIMEOUT", ""), ("PROFILE", ":6060")]).unwrap();
        let expected = Example { port: 3, timeout: Duration::from_secs(5), verbose: false };
        assert_eq!(loaded, (expected, vec!["PROFILE: Ignored.".to_owned()]));
    }

    #[test]
    fn all_problems_are_reported_together() {
        let message = load(&[("verbose", "maybe")], &[("KEDA_HTTP_TIMEOUT", "1d")]).unwrap_err().to_string();
        for part in
            ["KEDA_HTTP_MY_PORT (or --my-port) is required", "KEDA_HTTP_TIMEOUT: \"1d\"", "--verbose: "]
        {
            assert!(message.contains(part), "{part} is missing from {message}");
        }
    }
}
