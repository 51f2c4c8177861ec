//! One HTTPScalingComponents, and the names that follow from it.

use rouse_api::{
    ObjectKey,
    crd::{FleetComponent, FleetPhase, HTTPScalingComponents, HTTPScalingComponentsStatus},
};
use tokio::time::Instant;

/// A Service's name has at most 63 characters, and the longest suffix below has 20.
const MAX_NAME: usize = 43;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Component {
    Interceptor,
    Scaler,
}

impl Component {
    pub(super) const BOTH: [Self; 2] = [Self::Interceptor, Self::Scaler];

    /// Its subcommand, its label and its field in the spec.
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Interceptor => "interceptor",
            Self::Scaler => "scaler",
        }
    }
}

pub(crate) struct Fleet {
    pub(crate) key: ObjectKey,
    pub(crate) object: HTTPScalingComponents,
    /// When this process first saw the present phase. A restart only makes waits longer.
    pub(super) phase_since: Instant,
}

impl Fleet {
    pub(crate) fn new(object: HTTPScalingComponents, before: Option<&Self>) -> Self {
        let mut fleet = Self { key: ObjectKey::of(&object.metadata), object, phase_since: Instant::now() };
        if let Some(before) = before.filter(|before| before.phase() == fleet.phase()) {
            fleet.phase_since = before.phase_since;
        }
        fleet
    }

    pub(crate) fn tenant(&self) -> &str {
        &self.object.spec.watch_namespace
    }

    pub(super) fn phase(&self) -> Option<FleetPhase> {
        self.object.status.as_ref()?.phase
    }

    /// Its status, while its namespace is to use it.
    pub(crate) fn serving(&self) -> Option<&HTTPScalingComponentsStatus> {
        let serving = matches!(self.phase(), Some(FleetPhase::Serving | FleetPhase::Exclusive));
        self.object.status.as_ref().filter(|_| serving)
    }

    /// All that routes depend on.
    pub(crate) fn destinations(&self) -> Option<[&Option<String>; 2]> {
        self.serving().map(|status| [&status.proxy_service, &status.scaler_address])
    }

    pub(super) fn spec(&self, component: Component) -> FleetComponent {
        let spec = &self.object.spec;
        let given = if component == Component::Interceptor { &spec.interceptor } else { &spec.scaler };
        given.clone().unwrap_or_default()
    }

    /// The suffixes are the chart's.
    pub(super) fn child(&self, suffix: &str) -> ObjectKey {
        self.key.sibling(&format!("{}-{suffix}", self.key.name))
    }

    /// Of the component's Deployment, account and disruption budget, and of the scaler's Service.
    pub(super) fn name_of(&self, component: Component) -> ObjectKey {
        self.child(if component == Component::Interceptor { "interceptor" } else { "external-scaler" })
    }

    pub(super) fn proxy_service(&self) -> ObjectKey {
        self.child("interceptor-proxy")
    }

    pub(super) fn admin_service(&self) -> ObjectKey {
        self.child("interceptor-admin")
    }

    pub(super) fn check_name(&self) -> Result<(), String> {
        let name = &self.key.name;
        if name.len() <= MAX_NAME
            && !name.contains('.')
            && name.starts_with(|first: char| first.is_ascii_lowercase())
        {
            return Ok(());
        }
        Err(format!(
            "metadata.name: Services are named after it, so it must start with a letter, and have no dot \
             and at most {MAX_NAME} characters."
        ))
    }
}
