//! The rules of one host pattern, by path prefix.

use std::{cmp::Reverse, sync::Arc};

use http::HeaderMap;

use super::target::ends_segment;
use crate::route::{HeaderMatch, Route};

/// Sorted by length and then by bytes. Most hosts have one prefix, which a vector stores in far
/// less room than a map.
#[derive(Debug)]
pub(super) struct Paths<T>(Vec<Prefix<T>>);

#[derive(Debug)]
struct Prefix<T> {
    bytes: Arc<[u8]>,
    /// In order of precedence.
    claims: Vec<Claim<T>>,
}

#[derive(Debug)]
struct Claim<T> {
    headers: Arc<[HeaderMatch]>,
    value: Arc<T>,
}

impl<T: AsRef<Route>> Claim<T> {
    /// Lower wins. Every part is a fact about the objects, so all replicas agree whatever the order
    /// in which they loaded them.
    fn rank(&self) -> impl Ord {
        let route = T::as_ref(&self.value);
        let valued = self.headers.iter().filter(|header| header.value.is_some()).count();
        (Reverse(self.headers.len()), Reverse(valued), route.created, Reverse(&route.key))
    }
}

impl<T> Default for Paths<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: AsRef<Route>> Paths<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn insert(&mut self, prefix: &Arc<[u8]>, headers: &Arc<[HeaderMatch]>, value: &Arc<T>) {
        let claim = Claim { headers: headers.clone(), value: value.clone() };
        match self.position(prefix) {
            Ok(index) => {
                let claims = &mut self.0[index].claims;
                claims.insert(claims.partition_point(|other| other.rank() <= claim.rank()), claim);
            }
            Err(index) => self.0.insert(index, Prefix { bytes: prefix.clone(), claims: vec![claim] }),
        }
    }

    pub(super) fn remove(&mut self, prefix: &[u8], value: &Arc<T>) {
        let Ok(index) = self.position(prefix) else { return };
        self.0[index].claims.retain(|claim| !Arc::ptr_eq(&claim.value, value));
        if self.0[index].claims.is_empty() {
            self.0.remove(index);
        }
    }

    pub(super) fn find(
        &self,
        path: &[u8],
        headers: &HeaderMap,
        eligible: impl Fn(&T) -> bool,
    ) -> Option<&Arc<T>> {
        let longest = self.0.last()?.bytes.len().min(path.len());
        let lengths = (0..=longest).rev().filter(|&length| ends_segment(path, length));
        let mut claims = lengths.flat_map(|length| self.claims(&path[..length]));
        claims
            .find(|claim| {
                claim.headers.iter().all(|header| header.matches(headers)) && eligible(&claim.value)
            })
            .map(|claim| &claim.value)
    }

    /// The other route, if any, that takes every request which meets `headers` at this prefix.
    pub(super) fn shadow(&self, prefix: &[u8], headers: &[HeaderMatch], value: &Arc<T>) -> Option<&Arc<T>> {
        let implied = |wanted: &HeaderMatch| headers.iter().any(|header| header.implies(wanted));
        let first = self.claims(prefix).iter().find(|claim| claim.headers.iter().all(implied))?;
        (!Arc::ptr_eq(&first.value, value)).then_some(&first.value)
    }

    pub(super) fn claimants(&self, prefix: &[u8]) -> impl Iterator<Item = &Arc<T>> + use<'_, T> {
        self.claims(prefix).iter().map(|claim| &claim.value)
    }

    fn claims(&self, prefix: &[u8]) -> &[Claim<T>] {
        self.position(prefix).map_or(&[], |index| &self.0[index].claims)
    }

    fn position(&self, prefix: &[u8]) -> Result<usize, usize> {
        self.0.binary_search_by_key(&(prefix.len(), prefix), |other| (other.bytes.len(), &other.bytes))
    }
}
