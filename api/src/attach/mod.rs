//! Attaching puts the interceptors behind a Service that the user already has.
//!
//! This module has the names and the stored forms that the operator, the interceptor and `rouse detach` share.

mod protocol;
mod record;
mod selector;
mod settings;
mod workload;

use std::hash::Hasher;

use kube::api::DynamicObject;
pub use protocol::{IngressBackend, Protocol};
pub use record::{AttachedPort, Attachment, Attachments};
pub use selector::{admission_patch, is_marked, own_selector};
pub use settings::{Choice, Settings};
use siphasher::sip::SipHasher13;
pub use workload::{Origin, Workload, WorkloadKind, WorkloadObject};

use crate::ObjectKey;
pub use crate::{
    probes::EARLY_RELEASE,
    route::LEARN_CHAINS,
    service::{ATTACHED, PODS_OF_LABEL, is_diverted},
};

/// With the value `true` on a Service or a Namespace, this label asks for attaching. `false` exempts a Service.
pub const SLEEP_LABEL: &str = "http.keda.sh/sleep";
pub const SLEEP_AFTER: &str = "http.keda.sh/sleep-after";
pub const AWAKE: &str = "http.keda.sh/awake";
pub const MAX_REPLICAS: &str = "http.keda.sh/max-replicas";
pub const PROTOCOL: &str = "http.keda.sh/protocol";
pub const IGNORE_OTHER_POLICIES: &str = "http.keda.sh/ignore-other-policies";

/// The route, the EndpointSlices and the NetworkPolicies that the operator writes for a Service name it in this label.
pub const CHILD_LABEL: &str = "http.keda.sh/attached-service";

const MAX_NAME: usize = 63;
const PRIVATE_SUFFIX: &str = "-rouse";

/// Returns the Service that keeps an attached Service's own selector, and so still lists its pods.
pub fn private_service(service: &ObjectKey) -> ObjectKey {
    let name = &*service.name;
    if name.len() + PRIVATE_SUFFIX.len() <= MAX_NAME {
        return service.sibling(&format!("{name}{PRIVATE_SUFFIX}"));
    }
    let end = format!("-{:08x}{PRIVATE_SUFFIX}", SipHasher13::new().hash(name.as_bytes()) as u32);
    service.sibling(&format!("{}{end}", &name[..name.floor_char_boundary(MAX_NAME - end.len())]))
}

/// Identifies one listener for one Service's port. Anyone may ask an interceptor for these, so they hold no names.
pub fn listener_id(service: &ObjectKey, port: &AttachedPort) -> u64 {
    let mut hasher = SipHasher13::new();
    hasher.write(format!("{service}:{}:{}", port.port, port.listener).as_bytes());
    hasher.finish()
}

/// Returns the Service that a stored route asks to attach, even if the route is invalid.
pub fn attached_service(route: &DynamicObject) -> Option<ObjectKey> {
    let spec = &route.data["spec"];
    let name = spec["target"]["service"].as_str().filter(|_| spec["attach"].is_object())?;
    Some(ObjectKey::of(&route.metadata).sibling(name))
}

#[cfg(test)]
mod tests;
