//! A fleet is one tenant's own interceptors and scalers, which an HTTPScalingComponents asks for.

use rouse_api::{
    ObjectKey,
    crd::{FleetComponent, FleetPhase, HTTPScalingComponents, HTTPScalingComponentsStatus},
};
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Component {
    Interceptor,
    Scaler,
}

impl Component {
    pub(crate) const BOTH: [Self; 2] = [Self::Interceptor, Self::Scaler];

    /// Returns the name of the component's subcommand, which is also its label and its field in the spec.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Interceptor => "interceptor",
            Self::Scaler => "scaler",
        }
    }
}

pub(crate) struct Fleet {
    pub(crate) key: ObjectKey,
    pub(crate) object: HTTPScalingComponents,
    /// This process first saw the present phase at this time. A restart only makes waits longer.
    pub(crate) phase_since: Instant,
}

impl Fleet {
    pub(crate) fn new(object: HTTPScalingComponents, before: Option<&Self>) -> Self {
        let phase = object.status.as_ref().and_then(|status| status.phase);
        let unchanged = before.filter(|before| before.phase() == phase);
        let phase_since = unchanged.map_or_else(Instant::now, |before| before.phase_since);
        Self { key: ObjectKey::of(&object.metadata), object, phase_since }
    }

    pub(crate) fn tenant(&self) -> &str {
        &self.object.spec.watch_namespace
    }

    pub(crate) fn phase(&self) -> Option<FleetPhase> {
        self.object.status.as_ref()?.phase
    }

    /// Returns the status while the tenant's namespace should use this fleet.
    pub(crate) fn serving(&self) -> Option<&HTTPScalingComponentsStatus> {
        let serving = matches!(self.phase(), Some(FleetPhase::Serving | FleetPhase::Exclusive));
        self.object.status.as_ref().filter(|_| serving)
    }

    /// Returns the proxy Service and the scaler's address, which are all that routes use of a fleet.
    pub(crate) fn destinations(&self) -> Option<[&Option<String>; 2]> {
        self.serving().map(|status| [&status.proxy_service, &status.scaler_address])
    }

    pub(crate) fn spec(&self, component: Component) -> FleetComponent {
        let spec = &self.object.spec;
        let given = if component == Component::Interceptor { &spec.interceptor } else { &spec.scaler };
        given.clone().unwrap_or_default()
    }

    /// Returns the key of one of the fleet's objects. Callers use the same suffixes as the chart.
    pub(crate) fn child(&self, suffix: &str) -> ObjectKey {
        self.key.sibling(&format!("{}-{suffix}", self.key.name))
    }

    /// Returns the key of the component's Deployment, account and disruption budget, and a scaler's Service.
    pub(crate) fn name_of(&self, component: Component) -> ObjectKey {
        self.child(if component == Component::Interceptor { "interceptor" } else { "external-scaler" })
    }

    pub(crate) fn proxy_service(&self) -> ObjectKey {
        self.child("interceptor-proxy")
    }

    pub(crate) fn admin_service(&self) -> ObjectKey {
        self.child("interceptor-admin")
    }
}
