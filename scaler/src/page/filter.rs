//! Decides which routes a search finds.

use http::{HeaderMap, Uri};
use rouse_api::{
    route::{HostPattern, Route},
    service::named_by_host,
    table::RequestTarget,
};

pub(super) struct Search {
    text: String,
    /// This is the host of the text, if that can be read as a URL or as `host:port`.
    host: Option<String>,
}

impl Search {
    pub(super) fn new(text: &str) -> Self {
        let text = text.trim().to_lowercase();
        let authority = text.split_once("://").map_or(&*text, |(_, rest)| rest).split(['/', '?', '#']).next();
        let host = authority.and_then(|authority| Some(authority.parse::<Uri>().ok()?.host()?.to_owned()));
        Self { text, host }
    }

    pub(super) fn finds(&self, route: &Route) -> bool {
        route.key.to_string().contains(&self.text)
            || route.attach && route.target.service.name.contains(&self.text)
            || route.hosts().iter().any(|host| host.to_string().contains(&self.text))
            || self.host.as_deref().is_some_and(|host| self.serves(route, host))
    }

    fn serves(&self, route: &Route, host: &str) -> bool {
        let headers = HeaderMap::new();
        let target = RequestTarget::new(host, "/", &headers);
        // A route without hosts would match every word, so only text that looks like an address finds it.
        let is_address = host.contains('.') || self.text.contains(':');
        let mut patterns = route.rules.iter().filter_map(|rule| target.fit(rule).host);
        patterns.any(|pattern| *pattern != HostPattern::Any || is_address)
            || is_address
                && named_by_host(target.host(), &route.key.namespace).is_some_and(|it| route.attaches(&it))
    }
}
