//! What the admin namespace records about each attached Service.
//!
//! A route's status shows the same ports, but a tenant may be able to write that, and could then take another's port.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::ServicePort;
use serde::{Deserialize, Serialize};

use super::{Protocol, protocol::is_metrics};

/// The attachments of one namespace, by the name of their Service.
pub type Attachments = BTreeMap<Arc<str>, Attachment>;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Attachment {
    /// The InterceptorRoute of this name has the settings, and gets the demand.
    pub route: Arc<str>,
    pub ports: Vec<AttachedPort>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct AttachedPort {
    /// The port of the Service.
    pub port: u16,
    /// The interceptors' port that stands for it. This is zero until the operator has given one.
    pub listener: u16,
    pub protocol: Protocol,
    /// The port is for scrapers, so a TCP connection or a request for metrics that arrives there is no demand.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub metrics: bool,
}

impl AttachedPort {
    pub fn new(port: &ServicePort, protocol: Protocol) -> Self {
        Self { port: port.port.try_into().unwrap_or(0), listener: 0, protocol, metrics: is_metrics(port) }
    }
}
