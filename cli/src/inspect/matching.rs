//! Describes why a route won or lost a request. The match table makes the actual choice.

use rouse_api::{
    route::{Fit, HostPattern, Route},
    table::RequestTarget,
};
use rouse_diagnosis::text;

/// How closely a rule fits a request. The fields are in the order of their precedence in the match table.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Closeness {
    is_match: bool,
    host: Option<usize>,
    path: Option<usize>,
    has_models: bool,
    headers: usize,
    headers_with_values: usize,
}

fn closeness(fit: &Fit<'_>) -> Closeness {
    Closeness {
        is_match: fit.host.is_some() && fit.prefix.is_some() && fit.unmet.is_none() && fit.takes_model,
        host: fit.host.map(HostPattern::specificity),
        path: fit.prefix.map(<[u8]>::len),
        has_models: !fit.rule.models.is_empty(),
        headers: fit.rule.headers.len(),
        headers_with_values: fit.rule.headers.iter().filter(|header| header.value.is_some()).count(),
    }
}

fn best_fit<'a>(route: &'a Route, target: &RequestTarget<'_>) -> Option<Fit<'a>> {
    route.rules.iter().map(|rule| target.fit(rule)).max_by_key(closeness)
}

fn path(prefix: &[u8]) -> String {
    format!("/{}", String::from_utf8_lossy(prefix))
}

pub(super) fn why_it_matches(route: &Route, target: &RequestTarget<'_>) -> String {
    let Some(Fit { rule, host: Some(host), prefix: Some(prefix), .. }) = best_fit(route, target) else {
        return String::new();
    };
    let host = if *host == HostPattern::Any { "any host".into() } else { format!("the host {host}") };
    let prefix =
        if prefix.is_empty() { "any path".into() } else { format!("the path prefix {}", path(prefix)) };
    let model = if rule.models.is_empty() { "" } else { ", for this model" };
    rule.headers.iter().fold(format!("it takes {host} and {prefix}{model}"), |text, header| {
        format!("{text}, with the header {header}")
    })
}

/// Returns `None` for a route that did not come close to matching.
pub(super) fn why_it_lost(
    route: &Route,
    winner: Option<&Route>,
    target: &RequestTarget<'_>,
) -> Option<String> {
    let fit = best_fit(route, target)?;
    match (&fit, winner) {
        (Fit { host: None, .. }, _) => similar_host(route, target.host(), winner.is_some()),
        (Fit { prefix: None, rule, .. }, _) => {
            let prefixes: Vec<_> = rule.paths.iter().take(5).map(|prefix| path(prefix)).collect();
            Some(format!("the host fits, but the path is not under {}", prefixes.join(" or ")))
        }
        (Fit { unmet: Some(header), .. }, _) => {
            Some(format!("the host and the path fit, but it needs the header {header}"))
        }
        (Fit { takes_model: false, rule, .. }, _) => {
            let names = Vec::from_iter(rule.models.iter().take(5).map(|name| &**name));
            Some(format!("the host and the path fit, but it needs --model {}", names.join(" or ")))
        }
        (_, None) => None,
        (_, Some(winner)) => {
            let own = closeness(&fit);
            let winning = closeness(&best_fit(winner, target)?);
            let reason = if own.host != winning.host {
                "has a more specific host"
            } else if own.path != winning.path {
                "has a longer path prefix"
            } else if own.has_models != winning.has_models {
                "names the model"
            } else if own != winning {
                "asks more of the headers"
            } else if route.created != winner.created {
                "is older"
            } else {
                "comes later by name. In a cluster, the one created first would win"
            };
            Some(format!("it matches too, but the winner {reason}"))
        }
    }
}

fn similar_host(route: &Route, host: &str, has_winner: bool) -> Option<String> {
    let patterns: Vec<_> = route.hosts().iter().map(ToString::to_string).collect();
    if let Some(wildcard) = patterns.iter().find(|pattern| pattern.strip_prefix("*.") == Some(host)) {
        return Some(format!("{wildcard} covers only the names below {host}"));
    }
    let similar = text::nearest(host, patterns.iter().map(String::as_str))?;
    // Previews' hosts differ only in their numbers, so `pr-2` is no near miss once `pr-1` has a route.
    let without_digits = |host: &str| host.replace(|it: char| it.is_ascii_digit(), "");
    let is_sibling = has_winner && without_digits(similar) == without_digits(host);
    (strsim::osa_distance(similar, host) <= 1 && !is_sibling).then(|| format!("its host is {similar}"))
}
