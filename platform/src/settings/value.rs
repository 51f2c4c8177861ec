//! Parses the text of a setting.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use http::Uri;
use ipnet::IpNet;

/// What a setting can hold.
pub trait Value: Sized {
    const SWITCH: bool = false;

    /// Parses a setting's text. An error says what was given and what would be right.
    fn parse(text: &str) -> Result<Self, String>;

    /// Parses one of a fixed set of words, in any case.
    fn choose(text: &str, choices: &[(&str, Self)]) -> Result<Self, String>
    where
        Self: Clone,
    {
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        chosen.map(|(_, value)| value.clone()).ok_or_else(|| {
            let words: Vec<&str> = choices.iter().map(|&(word, _)| word).collect();
            format!("{text:?} is not one of {}", words.join(", "))
        })
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl Value for bool {
    const SWITCH: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "1" | "t" | "true" => Ok(true),
            "0" | "f" | "false" => Ok(false),
            _ => Err(format!("{text:?} is neither true nor false")),
        }
    }
}

/// Every `u16` setting is a port.
impl Value for u16 {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| format!("{text:?} is not a port number"))
    }
}

impl Value for usize {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| format!("{text:?} is not a whole number of zero or more"))
    }
}

impl Value for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        let duration = rouse_api::duration::parse(text).map_err(|error| error.to_string())?;
        if text.starts_with('-') { Err(format!("{text:?} is negative")) } else { Ok(duration) }
    }
}

/// A single address stands for the network of only that address.
impl Value for IpNet {
    fn parse(text: &str) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(Self::from));
        network.map_err(|_| format!("{text:?} is not a network like 10.0.0.0/8"))
    }
}

/// Every `Uri` setting is an HTTP URL. An error does not quote the text, since it may hold a password.
impl Value for Uri {
    fn parse(text: &str) -> Result<Self, String> {
        let url = text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.ok_or("must be a URL that starts with http:// or https://")?;
        let has_user = url.authority().is_some_and(|authority| authority.as_str().contains('@'));
        if has_user { Err("cannot have a user or a password".into()) } else { Ok(url) }
    }
}

/// A list is written with commas between its items.
impl<T: Value> Value for Vec<T> {
    fn parse(text: &str) -> Result<Self, String> {
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(T::parse).collect()
    }
}
