//! Gives a pair of the interceptors' ports to each namespace that has an ingress Service.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use rouse_api::records::{NamespacePorts, Record, tls_port};
use rouse_platform::settings::Value;

use super::{Writes, is_stored};
use crate::cache::Cache;

/// Linux takes the local ports of outgoing connections from here upwards.
const FIRST_EPHEMERAL_PORT: u16 = 32_768;
const FIRST_UNPRIVILEGED_PORT: u16 = 1_024;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Range {
    first: u16,
    last: u16,
}

impl Value for Range {
    fn parse(text: &str) -> Result<Self, String> {
        let ends = text.split_once('-');
        let range = ends
            .and_then(|(first, last)| Some(Self { first: first.parse().ok()?, last: last.parse().ok()? }));
        range
            .filter(|it| {
                FIRST_UNPRIVILEGED_PORT <= it.first && it.first < it.last && it.last < FIRST_EPHEMERAL_PORT
            })
            .ok_or_else(|| format!("{text:?} is not a range like 20000-29999, within 1024-32767"))
    }
}

impl Range {
    pub(crate) fn is_used_up(self, cache: &Cache) -> bool {
        self.free(&cache.ports, cache.admin_ports()).next().is_none()
    }

    /// Ports are given in turn, so that a freed one rests for as long as possible. A proxy that still has
    /// it from an old EndpointSlice would otherwise reach another namespace.
    fn free(self, stored: &NamespacePorts, mut taken: HashSet<u16>) -> impl Iterator<Item = u16> + use<> {
        taken.extend(stored.by_namespace.values().flat_map(|&port| [port, tls_port(port)]));
        let last_given = stored.last_given;
        let all = (self.first..self.last).step_by(2);
        let later = all.clone().filter(move |&port| Some(port) > last_given);
        let earlier = all.filter(move |&port| Some(port) <= last_given);
        later.chain(earlier).filter(move |&port| !taken.contains(&port) && !taken.contains(&tls_port(port)))
    }
}

/// Returns `None` if there is nothing to write.
pub(crate) fn plan(cache: &Cache) -> Option<Writes> {
    cache.installation.ingress_services.then_some(())?;
    let wanted = assign(
        &cache.ports,
        &cache.wired_namespaces(),
        cache.installation.namespace_ports,
        cache.admin_ports(),
    );
    let is_needless = wanted == NamespacePorts::default();
    let is_unchanged = wanted == cache.ports;
    let record = Record::Ports(wanted);
    if is_needless || is_unchanged && is_stored(cache, &record) {
        return None;
    }
    Writes::new(cache, vec![record])
}

fn assign(
    stored: &NamespacePorts,
    namespaces: &BTreeSet<Arc<str>>,
    range: Range,
    taken: HashSet<u16>,
) -> NamespacePorts {
    let mut ports = stored.clone();
    ports.by_namespace.retain(|namespace, port| {
        namespaces.contains(namespace) && range.first <= *port && tls_port(*port) <= range.last
    });
    let mut free = range.free(stored, taken);
    for namespace in namespaces {
        if !ports.by_namespace.contains_key(namespace)
            && let Some(port) = free.next()
        {
            ports.by_namespace.insert(namespace.clone(), port);
            ports.last_given = Some(port);
        }
    }
    ports
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_keeps_its_port_and_a_freed_one_is_given_last() {
        let range = Range::parse("2000-2007").unwrap();
        let mut ports = NamespacePorts::default();
        let mut give = |namespaces: &[&str]| {
            ports = assign(&ports, &namespaces.iter().map(|&it| it.into()).collect(), range, [2003].into());
            Vec::from_iter(namespaces.iter().map(|&it| ports.by_namespace.get(it).copied()))
        };
        assert_eq!(give(&["a", "b"]), [Some(2000), Some(2004)]);
        assert_eq!(give(&["b"]), [Some(2004)]);
        assert_eq!(give(&["b", "c", "d", "e"]), [Some(2004), Some(2006), Some(2000), None]);
        assert!(Range::parse("30000-40000").is_err());
    }
}
