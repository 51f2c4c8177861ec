//! What an install records about its tenants, as ConfigMaps in the admin namespace.
//!
//! The records are not kept in routes' statuses, because a tenant may have the right to write those.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use crate::{attach::Attachments, host::Host, route::HostPattern};

/// This label marks a record. Its value is the name of the install, which also starts the record's name.
pub const RECORD_LABEL: &str = "http.keda.sh/record-of";

const SHARING: &str = "-host-sharing";
const CLAIMS_BEGUN: &str = "-claims";
const CLAIMS_OF: &str = "-claims.";
const PORTS: &str = "-namespace-ports";
const ATTACHMENTS_OF: &str = "-attached.";
const LAST_LISTENER: &str = "-attached-ports";

const HOSTS_KEY: &str = "hosts";
/// A namespace's name has no capitals, so this key cannot be one.
const LAST_PORT_KEY: &str = "lastGiven";
/// A claim that predates the records has this word in place of its time.
const SHARED: &str = "shared";

pub type Data = BTreeMap<String, String>;

/// When a host was claimed. `None` means before the records began, and all such claims rank equally.
pub type ClaimedAt = Option<Timestamp>;
/// The hosts that one namespace holds.
pub type Held = BTreeMap<Host, ClaimedAt>;

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// The chart writes this record. The operator writes all the others.
    Sharing(Sharing),
    /// This record says that all claims which predate the records have been stored.
    ClaimsBegun,
    Claims {
        namespace: Arc<str>,
        held: Held,
    },
    Ports(NamespacePorts),
    Attachments {
        namespace: Arc<str>,
        services: Attachments,
    },
    /// This is the interceptors' port that was last given to an attached Service.
    LastListener(u16),
}

/// The admin's exceptions to the rule of the first claim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sharing {
    pub everything: bool,
    pub hosts: BTreeSet<Host>,
}

/// The interceptors' port for each namespace that has an ingress Service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamespacePorts {
    /// Each namespace's plain port. [`tls_port`] derives its TLS port.
    pub by_namespace: BTreeMap<Arc<str>, u16>,
    pub last_given: Option<u16>,
}

pub fn tls_port(plain: u16) -> u16 {
    plain.saturating_add(1)
}

impl Record {
    /// Decodes a ConfigMap, whose `data` is `None` if it was deleted. Deleting a namespace's claims or attachments
    /// releases them. Deleting any other record changes nothing, so that a mistake lifts no rule for all tenants.
    pub fn read(install: &str, name: &str, data: Option<&Data>) -> Option<Self> {
        let suffix = name.strip_prefix(install)?;
        if let Some(namespace) = suffix.strip_prefix(CLAIMS_OF) {
            let lines = data.and_then(|data| data.get(HOSTS_KEY)).into_iter().flat_map(|text| text.lines());
            let held = lines.filter_map(read_claim).collect();
            return Some(Self::Claims { namespace: namespace.into(), held });
        }
        if let Some(namespace) = suffix.strip_prefix(ATTACHMENTS_OF) {
            let read = |(name, json): (&String, &String)| {
                Some((name.as_str().into(), serde_json::from_str(json).ok()?))
            };
            let services = data.into_iter().flatten().filter_map(read).collect();
            return Some(Self::Attachments { namespace: namespace.into(), services });
        }
        let data = data?;
        match suffix {
            SHARING => Some(Self::Sharing(Sharing::read(data))),
            CLAIMS_BEGUN => Some(Self::ClaimsBegun),
            PORTS => Some(Self::Ports(NamespacePorts::read(data))),
            LAST_LISTENER => data.get(LAST_PORT_KEY)?.parse().ok().map(Self::LastListener),
            _ => None,
        }
    }

    /// Returns whether the record holds nothing for its namespace, so that its ConfigMap can be deleted.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Claims { held, .. } => held.is_empty(),
            Self::Attachments { services, .. } => services.is_empty(),
            _ => false,
        }
    }

    pub fn name(&self, install: &str) -> String {
        match self {
            Self::Sharing(_) => format!("{install}{SHARING}"),
            Self::ClaimsBegun => format!("{install}{CLAIMS_BEGUN}"),
            Self::Claims { namespace, .. } => format!("{install}{CLAIMS_OF}{namespace}"),
            Self::Ports(_) => format!("{install}{PORTS}"),
            Self::Attachments { namespace, .. } => format!("{install}{ATTACHMENTS_OF}{namespace}"),
            Self::LastListener(_) => format!("{install}{LAST_LISTENER}"),
        }
    }

    /// Returns the ConfigMap's data for a record that the operator writes.
    pub fn data(&self) -> Data {
        match self {
            Self::Sharing(_) | Self::ClaimsBegun => Data::new(),
            Self::Claims { held, .. } => {
                let lines = held.iter().map(|(host, time)| match time {
                    Some(time) => format!("{host} {time}\n"),
                    None => format!("{host} {SHARED}\n"),
                });
                [(HOSTS_KEY.into(), lines.collect())].into()
            }
            Self::Attachments { services, .. } => services
                .iter()
                .map(|(name, it)| (name.to_string(), serde_json::json!(it).to_string()))
                .collect(),
            Self::LastListener(port) => [(LAST_PORT_KEY.into(), port.to_string())].into(),
            Self::Ports(ports) => {
                let given = ports.by_namespace.iter().map(|(namespace, port)| (&**namespace, *port));
                let last = ports.last_given.map(|port| (LAST_PORT_KEY, port));
                given.chain(last).map(|(key, port)| (key.into(), port.to_string())).collect()
            }
        }
    }
}

fn read_claim(line: &str) -> Option<(Host, ClaimedAt)> {
    let (host, time) = line.split_once(' ')?;
    let time = if time == SHARED { None } else { Some(time.parse().ok()?) };
    Some((Host::from_record(host), time))
}

impl Sharing {
    fn read(data: &Data) -> Self {
        let hosts = data.get("sharedHosts").into_iter().flat_map(|list| list.split_whitespace());
        Self {
            everything: data.get("firstClaim").is_some_and(|switch| switch == "false"),
            hosts: hosts.map(|host| Host::of(&HostPattern::new(host))).collect(),
        }
    }
}

impl NamespacePorts {
    fn read(data: &Data) -> Self {
        let ports = data.iter().filter_map(|(key, port)| Some((key.as_str().into(), port.parse().ok()?)));
        let mut by_namespace: BTreeMap<Arc<str>, u16> = ports.collect();
        Self { last_given: by_namespace.remove(LAST_PORT_KEY), by_namespace }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attach::{AttachedPort, Attachment, Protocol};

    #[test]
    fn what_the_operator_writes_is_read_back_unchanged() {
        // The last host is not `shop.test`, and must not turn into that name when it is read back.
        let hosts =
            ["*", "*.shop.test", "shop.test", "shop.test.."].map(|it| Host::of(&HostPattern::new(it)));
        let times = [None, Some(Timestamp::now()), None, Some(Timestamp::UNIX_EPOCH)];
        let claims =
            Record::Claims { namespace: "shop".into(), held: hosts.into_iter().zip(times).collect() };
        let ports =
            NamespacePorts { by_namespace: [("shop".into(), 20_000)].into(), last_given: Some(20_004) };
        let port = AttachedPort { port: 80, listener: 10_000, protocol: Protocol::Http, metrics: true };
        let services = [("web".into(), Attachment { route: "front".into(), ports: vec![port] })].into();
        let attachments = Record::Attachments { namespace: "shop".into(), services };
        for record in
            [claims, Record::Ports(ports), Record::ClaimsBegun, attachments, Record::LastListener(10_000)]
        {
            assert_eq!(Record::read("rouse", &record.name("rouse"), Some(&record.data())), Some(record));
        }
    }
}
