//! What every view of the page shares: its frame, its query and its links.

use std::collections::HashMap;

use http::Uri;
use rouse_platform::html::escape;

pub(super) const UNKNOWN: &str = "–";

pub(super) struct Query(HashMap<String, String>);

impl Query {
    pub(super) fn of(uri: &Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    /// A parameter that is missing reads as empty.
    pub(super) fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

/// Returns a link whose `label` is HTML. Its address is relative, so that the page works behind any prefix.
pub(super) fn link(path: &str, parameters: &[(&str, &str)], label: &str, is_current: bool) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = escape(&form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish());
    let current = if is_current { r#" aria-current="true""# } else { "" };
    format!(r#"<a href="./{path}?{query}"{current}>{label}</a>"#)
}

/// Returns a table cell in which a zero is dimmed, so that busy routes stand out. A narrow screen shows `heading` in it.
pub(super) fn number(heading: &str, text: &str) -> String {
    let is_zero = !text.contains(|it: char| matches!(it, '1'..='9'));
    format!(
        r#"<td class="number{}" data-heading="{heading}">{}"#,
        if is_zero { " zero" } else { "" },
        escape(text)
    )
}

/// `main` is the HTML that the script keeps up to date.
pub(super) fn wrap(main: &str, query: &Query, has_savings: bool) -> String {
    let text = escape(query.get("find"));
    let state = escape(query.get("state"));
    let savings = if has_savings { r#"<a href="savings">Savings</a>"# } else { "" };
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Rouse</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="page.css">
<script type="module" src="page.js"></script>
<p id="lost" role="alert" hidden>The connection is lost, so these figures are old.</p>
<header>
<nav><h1>Rouse</h1><a href="./">Routes</a>{savings}</nav>
<form action="./"><input type="search" name="find" value="{text}" autocomplete="off" placeholder="Find a route, a host or a URL" aria-label="Find a route, a host or a URL"><input type="hidden" name="state" value="{state}"></form>
</header>
<main>{main}</main>
</html>
"#
    )
}
