//! Fills the Secrets for mutual TLS, and then makes KEDA read its own.
//!
//! The chart renders the Secrets empty, so that it renders the same each time. No object is ever created
//! here, so that the operator's rights can name each one. Each write's event starts the next step.

mod authority;
pub(crate) mod reload;

use std::time::{Duration, SystemTime};

use authority::{Authority, is_current};
use k8s_openapi::{
    ByteString, api::core::v1::Secret, kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{Client, ResourceExt, api::ApiResource};
use rouse_api::ObjectKey;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    model::{Change, Event, Key, annotation, digest, webhook_certificates::AUTHORITY},
    store::Store,
    write::{self, Failure, Outcome, unless_outdated},
};

/// On each holder's Secret, the chart lists the names for its certificate in this annotation.
const DNS_NAMES: &str = "http.keda.sh/dns-names";
/// On the authority's Secret, this annotation has a digest of the certificates that KEDA has read.
const ANNOUNCED: &str = "http.keda.sh/announced";
/// KEDA reads Secrets from a cache, which has caught up within this time.
const KEDA_CACHE_LAG: Duration = Duration::from_secs(2);

pub(crate) fn concerns(change: &Change, store: &Store) -> Vec<Key> {
    let reloads = store.certificates.reloads.keys().cloned().map(Key::ReloadCertificate);
    match change {
        Change::Certificates => vec![Key::Certificates],
        Change::Reload(key) => vec![Key::ReloadCertificate(key.clone())],
        // No event says that a certificate has grown old, so renewal depends on the resync.
        Change::Resync => reloads.chain([Key::Certificates]).collect(),
        _ => Vec::new(),
    }
}

pub(crate) struct Plan {
    /// Each of these APIServices needs this `caBundle`.
    api_services: Vec<(ObjectKey, ByteString)>,
    step: Option<Step>,
}

enum Step {
    /// Stores a new authority in this Secret. An authority issues nothing until it has been stored.
    CreateAuthority(Box<Secret>),
    /// Gives each of these Secrets a new certificate.
    Issue { authority: Box<Authority>, holders: Vec<Secret>, now: SystemTime },
    /// Starts to make KEDA read the certificates that have this digest.
    BeginReloads(String),
    /// Writes the authority's Secret, which has an annotation that the reloads are finished.
    FinishReloads(Box<Secret>),
}

pub(crate) fn plan(store: &Store, now: SystemTime) -> Option<Plan> {
    let stored = store.certificates.authority.as_ref()?;
    let holders = || store.certificates.holders.values().map(|secret| &**secret);
    // Certificates that work together are kept, whoever issued them, because a new authority interrupts calls
    // until every holder has read it.
    if let Some(in_use) = holders().find_map(|secret| secret.data.as_ref()?.get(AUTHORITY))
        && !holders().any(|secret| is_outdated(secret, in_use, now))
    {
        let outdated = store.certificates.api_services.iter().filter(|(_, bundle)| *bundle != in_use);
        let api_services = outdated.map(|(key, _)| (key.clone(), in_use.clone())).collect();
        return Some(Plan { api_services, step: reload_step(store, stored, in_use) });
    }
    let step = match stored.data.as_ref().and_then(Authority::load) {
        Some(authority) => {
            let outdated = holders().filter(|secret| is_outdated(secret, &authority.certificate, now));
            Step::Issue { holders: outdated.cloned().collect(), authority: Box::new(authority), now }
        }
        None => Step::CreateAuthority(stored.clone()),
    };
    Some(Plan { api_services: Vec::new(), step: Some(step) })
}

fn reload_step(store: &Store, stored: &Secret, authority: &ByteString) -> Option<Step> {
    let certificates = &store.certificates;
    let uids = String::from_iter(certificates.holders.values().filter_map(|secret| secret.uid()));
    let digest = format!("{:016x}", digest(uids + &String::from_utf8_lossy(&authority.0)));
    let has_all_holders =
        certificates.holders.len() == store.installation.certificates.as_ref()?.holders.len();
    if !has_all_holders || annotation(&stored.metadata, ANNOUNCED) == Some(&digest) {
        return None;
    }
    if certificates.issued_digest.as_ref() != Some(&digest) {
        return Some(Step::BeginReloads(digest));
    }
    let mut secret = Box::new(stored.clone());
    secret.annotations_mut().insert(ANNOUNCED.into(), digest);
    certificates.pending_reloads.is_empty().then_some(Step::FinishReloads(secret))
}

impl Plan {
    pub(crate) async fn apply(self, client: &Client) -> Result<Outcome, Failure> {
        for (key, authority) in self.api_services {
            let patch = json!({"spec": {"caBundle": authority}});
            let written = write::merge(client, &ApiResource::erase::<APIService>(&()), &key, patch).await;
            unless_outdated("write an APIService's caBundle", written)?;
        }
        match self.step {
            None => {}
            Some(Step::CreateAuthority(mut secret)) => {
                secret.data = Some(Authority::generate()?);
                write::replace_secret(client, &secret).await?;
            }
            Some(Step::Issue { authority, holders, now }) => {
                for mut secret in holders {
                    secret.data = Some(authority.issue(&dns_names(&secret), now)?);
                    write::replace_secret(client, &secret).await?;
                }
            }
            Some(Step::BeginReloads(digest)) => {
                sleep(KEDA_CACHE_LAG).await;
                return Ok(Outcome::learning(Event::CertificatesIssued(digest)));
            }
            Some(Step::FinishReloads(secret)) => write::replace_secret(client, &secret).await?,
        }
        Ok(Outcome::default())
    }
}

fn is_outdated(holder: &Secret, authority: &ByteString, now: SystemTime) -> bool {
    let names = dns_names(holder);
    !names.is_empty() && !holder.data.as_ref().is_some_and(|data| is_current(data, &names, authority, now))
}

fn dns_names(holder: &Secret) -> Vec<String> {
    let list = annotation(&holder.metadata, DNS_NAMES);
    list.into_iter().flat_map(|list| list.split(',')).map(String::from).collect()
}

#[cfg(test)]
mod tests;
