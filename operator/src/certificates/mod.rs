//! Fills the Secrets for mutual TLS, which the chart renders empty so that it renders the same each time.
//!
//! No object is ever created here, so that the operator's rights can name each one.

mod authority;
mod reload;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use authority::{AUTHORITY, Authority, Data, is_current};
use k8s_openapi::{
    ByteString, api::core::v1::Secret, kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, Patch, PostParams},
};
use reload::{Reload, Reloads};
use rouse_api::{ObjectKey, scaled_object};
use rouse_platform::{
    cluster::{Scope, Watch},
    settings::Settings,
    source::Feed,
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    FIELD_MANAGER, cache,
    children::digest,
    controller::{Failure, Key, Outcome, unless_outdated},
    patch_params,
};

/// On each holder's Secret, the chart lists the names for its certificate.
const DNS_NAMES: &str = "http.keda.sh/dns-names";
/// On the authority's Secret, this has a digest of the authority and the Secrets that KEDA has been made to read.
const ANNOUNCED: &str = "http.keda.sh/announced";
/// KEDA reads Secrets from a cache, which has caught up within this time.
const KEDAS_LAG: Duration = Duration::from_secs(2);
/// No event tells that a certificate has grown old.
pub(crate) const RECHECK: Duration = Duration::from_secs(3_600);

#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// The name of the authority's Secret, in the admin namespace.
    authority: String,
    holders: Vec<ObjectKey>,
    api_services: Vec<String>,
    authentication: Option<String>,
}

impl Config {
    pub(crate) fn read(settings: &mut Settings) -> Option<Self> {
        let help = "Has it issue the certificates for mutual TLS. Names the Secret, which must exist, that keeps their authority.";
        let authority = settings.variable("KEDA_HTTP_OPERATOR_CERTIFICATE_AUTHORITY", help).optional();
        let help = "The Secrets that it fills, each as `NAMESPACE/NAME`. Their annotation `http.keda.sh/dns-names` has the names.";
        let holders: Vec<String> = settings.variable("KEDA_HTTP_OPERATOR_CERTIFICATES", help).or("");
        let help = "The APIServices into whose `caBundle` it writes that authority.";
        let api_services = settings.variable("KEDA_HTTP_OPERATOR_API_SERVICES", help).or("");
        let help = "The ClusterTriggerAuthentication that leads to KEDA's certificate. ScaledObjects that named it \
                    before that was issued get a new generation, so that KEDA reads it again.";
        let authentication =
            settings.variable("KEDA_HTTP_OPERATOR_CERTIFICATE_AUTHENTICATION", help).optional();
        let Some(holders) = holders.iter().map(|holder| ObjectKey::parse(holder)).collect() else {
            settings.problem("KEDA_HTTP_OPERATOR_CERTIFICATES must be a list of NAMESPACE/NAME");
            return None;
        };
        Some(Self { authority: authority?, holders, api_services, authentication })
    }

    pub(crate) fn watch<E: Send + 'static>(
        &self,
        feed: &mut Feed<E>,
        client: &Client,
        admin_namespace: &str,
        scope: &Scope,
        wrap: fn(Event) -> E,
    ) {
        let authority = Watch::of::<Secret>(client).named(&self.authority).optional();
        authority
            .feed(feed, &Scope::namespace(admin_namespace), move |_, secret| wrap(Event::Authority(secret)));
        for holder in &self.holders {
            let watch = Watch::of::<Secret>(client).named(&holder.name).optional();
            watch.feed(feed, &Scope::namespace(&holder.namespace), move |key, secret| {
                wrap(Event::Holder(key, secret))
            });
        }
        for name in &self.api_services {
            let watch = Watch::of::<APIService>(client).named(name).optional();
            watch.feed(feed, &Scope::default(), move |key, api: Option<APIService>| {
                let trusted = api.map(|api| api.spec.and_then(|spec| spec.ca_bundle).unwrap_or_default());
                wrap(Event::ApiService(key, trusted))
            });
        }
        if let Some(authentication) = self.authentication.clone() {
            // The interceptors' own ScaledObject is in the admin namespace, which the other watches may leave out.
            let watch = Watch::new(client, scaled_object::resource()).optional();
            watch.feed(feed, &scope.with(admin_namespace), move |key, object: Option<DynamicObject>| {
                wrap(Event::ScaledObject(key, object.and_then(|object| Reload::of(&object, &authentication))))
            });
        }
    }
}

pub(crate) enum Event {
    Authority(Option<Box<Secret>>),
    Holder(ObjectKey, Option<Box<Secret>>),
    /// This has the APIService's `caBundle`.
    ApiService(ObjectKey, Option<ByteString>),
    ScaledObject(ObjectKey, Option<Reload>),
    /// KEDA can read the certificates that have this digest.
    Issued(String),
    /// This ScaledObject has had a new generation since then.
    Reloaded(ObjectKey),
}

#[derive(Default)]
pub(crate) struct Store {
    authority: Option<Box<Secret>>,
    holders: BTreeMap<ObjectKey, Box<Secret>>,
    api_services: BTreeMap<ObjectKey, ByteString>,
    reloads: Reloads,
}

#[derive(Default)]
pub(crate) struct Plan {
    /// The digest of certificates that KEDA has yet to be made to read.
    issued: Option<String>,
    secrets: Vec<Secret>,
    api_services: Vec<(ObjectKey, ByteString)>,
}

impl Store {
    /// Returns what may now need a write.
    pub(crate) fn apply(&mut self, event: Event) -> BTreeSet<Key> {
        let mut concerned = BTreeSet::from([Key::Certificates]);
        match event {
            Event::Authority(secret) => self.authority = secret,
            Event::Holder(key, Some(secret)) => drop(self.holders.insert(key, secret)),
            Event::Holder(key, None) => drop(self.holders.remove(&key)),
            Event::ApiService(key, Some(trusted)) => drop(self.api_services.insert(key, trusted)),
            Event::ApiService(key, None) => drop(self.api_services.remove(&key)),
            Event::ScaledObject(key, reload) => {
                if !self.reloads.is_pending(&key) {
                    concerned.clear();
                }
                self.reloads.set(key.clone(), reload);
                concerned.extend(self.reloads.due(&key).is_some().then_some(Key::Reload(key)));
            }
            Event::Issued(digest) => concerned.extend(self.reloads.begin(digest).cloned().map(Key::Reload)),
            Event::Reloaded(key) => self.reloads.finish(&key),
        }
        concerned
    }

    pub(crate) fn reload<'a>(
        &self,
        key: &ObjectKey,
        client: &'a Client,
    ) -> Option<impl Future<Output = Result<Outcome, Failure>> + use<'a>> {
        let reload = self.reloads.due(key)?.clone();
        let key = key.clone();
        Some(async move {
            let is_done = reload.carry_out(client, &key).await?;
            Ok(learning(is_done.then_some(Event::Reloaded(key))))
        })
    }

    /// Certificates that work together stay, whoever issued them, because a new authority interrupts calls
    /// until every holder has read it.
    pub(crate) fn plan(&self, config: &Config, now: SystemTime) -> Result<Plan, rcgen::Error> {
        let Some(stored) = &self.authority else { return Ok(Plan::default()) };
        let in_use = self.holders.values().find_map(|secret| secret.data.as_ref()?.get(AUTHORITY));
        if let Some(in_use) = in_use.filter(|in_use| self.outdated(in_use, now).next().is_none()) {
            let distrustful = self.api_services.iter().filter(|(_, trusted)| *trusted != in_use);
            let api_services = distrustful.map(|(key, _)| (key.clone(), in_use.clone())).collect();
            let mut plan = Plan { api_services, ..Plan::default() };
            let uids = String::from_iter(self.holders.values().filter_map(|secret| secret.uid()));
            let digest = format!("{:016x}", digest(&(uids + &String::from_utf8_lossy(&in_use.0))));
            let is_complete = self.holders.len() == config.holders.len();
            if is_complete && stored.annotations().get(ANNOUNCED) != Some(&digest) {
                if self.reloads.digest.as_ref() != Some(&digest) {
                    plan.issued = Some(digest);
                } else if self.reloads.are_finished() {
                    let mut marked = Secret::clone(stored);
                    marked.annotations_mut().insert(ANNOUNCED.into(), digest);
                    plan.secrets.push(marked);
                }
            }
            return Ok(plan);
        }
        let secrets = match stored.data.as_ref().and_then(Authority::load) {
            Some(authority) => {
                let renew = |secret| Ok(with_data(secret, authority.issue(&dns_names(secret), now)?));
                self.outdated(&authority.certificate, now).map(renew).collect::<Result<_, rcgen::Error>>()?
            }
            // The authority is stored before it issues anything, and that write's event starts the next round.
            None => vec![with_data(stored, Authority::generate()?)],
        };
        Ok(Plan { secrets, ..Plan::default() })
    }

    fn outdated(&self, authority: &ByteString, now: SystemTime) -> impl Iterator<Item = &Secret> {
        self.holders.values().map(|secret| &**secret).filter(move |secret| {
            let names = dns_names(secret);
            let is_current =
                secret.data.as_ref().is_some_and(|data| is_current(data, &names, authority, now));
            !names.is_empty() && !is_current
        })
    }
}

impl Plan {
    pub(crate) async fn carry_out(self, client: &Client) -> Result<Outcome, Failure> {
        for (key, authority) in self.api_services {
            let patch = Patch::Merge(json!({"spec": {"caBundle": authority}}));
            let written =
                Api::<APIService>::all(client.clone()).patch(&key.name, &patch_params(), &patch).await;
            unless_outdated("write an APIService's caBundle", written)?;
        }
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        for secret in self.secrets {
            let api = Api::namespaced(client.clone(), &secret.namespace().unwrap_or_default());
            unless_outdated("write a certificate", api.replace(&secret.name_any(), &params, &secret).await)?;
        }
        if self.issued.is_some() {
            sleep(KEDAS_LAG).await;
        }
        Ok(learning(self.issued.map(Event::Issued)))
    }
}

fn learning(event: Option<Event>) -> Outcome {
    Outcome { learned: event.map(cache::Event::Certificate), ..Outcome::default() }
}

fn dns_names(secret: &Secret) -> Vec<String> {
    let names = secret.annotations().get(DNS_NAMES);
    names.into_iter().flat_map(|names| names.split(',')).map(String::from).collect()
}

fn with_data(secret: &Secret, data: Data) -> Secret {
    Secret { data: Some(data), ..secret.clone() }
}
