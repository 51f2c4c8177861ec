//! Puts the table's choice into words. The table itself makes it.

use rouse_api::{
    route::{Fit, HostPattern, Route},
    table::RequestTarget,
};
use rouse_diagnosis::text;

/// How closely a rule fits. The order of the fields is that of precedence.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Closeness {
    is_match: bool,
    host: Option<usize>,
    path: Option<usize>,
    headers: [usize; 2],
}

fn closeness(fit: &Fit<'_>) -> Closeness {
    let (host, path) = (fit.host.map(HostPattern::specificity), fit.prefix.map(<[u8]>::len));
    let headers =
        [fit.rule.headers.len(), fit.rule.headers.iter().filter(|header| header.value.is_some()).count()];
    Closeness { is_match: host.is_some() && path.is_some() && fit.unmet.is_none(), host, path, headers }
}

fn best<'a>(route: &'a Route, target: &RequestTarget<'_>) -> Option<Fit<'a>> {
    route.rules.iter().map(|rule| target.fit(rule)).max_by_key(closeness)
}

fn path(prefix: &[u8]) -> String {
    format!("/{}", String::from_utf8_lossy(prefix))
}

pub(super) fn why_it_matches(route: &Route, target: &RequestTarget<'_>) -> String {
    let Some(Fit { rule, host: Some(host), prefix: Some(prefix), .. }) = best(route, target) else {
        return String::new();
    };
    let host = if *host == HostPattern::Any { "any host".into() } else { format!("the host {host}") };
    let prefix =
        if prefix.is_empty() { "any path".into() } else { format!("the path prefix {}", path(prefix)) };
    rule.headers.iter().fold(format!("it takes {host} and {prefix}"), |text, header| {
        format!("{text}, with the header {header}")
    })
}

/// Returns `None` for a route that is nowhere near.
pub(super) fn why_it_lost(
    route: &Route,
    winner: Option<&Route>,
    target: &RequestTarget<'_>,
) -> Option<String> {
    let fit = best(route, target)?;
    match (&fit, winner) {
        (Fit { host: None, .. }, _) => similar_host(route, target.host()),
        (Fit { prefix: None, rule, .. }, _) => {
            let prefixes: Vec<_> = rule.paths.iter().take(5).map(|prefix| path(prefix)).collect();
            Some(format!("the host fits, but the path is not under {}", prefixes.join(" or ")))
        }
        (Fit { unmet: Some(header), .. }, _) => {
            Some(format!("the host and the path fit, but it needs the header {header}"))
        }
        (_, winner) => {
            let (own, theirs) = (closeness(&fit), closeness(&best(winner?, target)?));
            let reason = match () {
                () if own.host != theirs.host => "has a more specific host",
                () if own.path != theirs.path => "has a longer path prefix",
                () if own.headers != theirs.headers => "asks more of the headers",
                () if route.created != winner?.created => "is older",
                () => "comes later by name. In a cluster, the one created first would win",
            };
            Some(format!("it matches too, but the winner {reason}"))
        }
    }
}

fn similar_host(route: &Route, host: &str) -> Option<String> {
    let patterns: Vec<_> = route.hosts().iter().map(ToString::to_string).collect();
    if let Some(wildcard) = patterns.iter().find(|pattern| pattern.strip_prefix("*.") == Some(host)) {
        return Some(format!("{wildcard} covers only the names below {host}"));
    }
    let similar = text::nearest(host, patterns.iter().map(String::as_str))?;
    (strsim::osa_distance(similar, host) <= 1).then(|| format!("its host is {similar}"))
}
