//! The part of KEDA's ScaledObject that Rouse reads and writes.

use std::{collections::BTreeMap, time::Duration};

use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta},
};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::{
    ObjectKey,
    crd::{HTTPScaledObjectSpec, InterceptorRouteSpec, Workload},
    polling::{DEFAULT_LINGER, Polling},
    registration::OWN_SCALER,
    route::{FieldFinding, Route, RouteKind, decode_spec},
};

/// This key of a trigger's metadata names a collector of the metrics API.
pub const COLLECTOR_KEY: &str = "collector";
/// This key of a trigger's metadata says how long a request keeps the route active.
pub const LINGER_KEY: &str = "linger";

// KEDA uses these values for fields that a ScaledObject leaves unset.
const DEFAULT_API_VERSION: &str = "apps/v1";
const DEFAULT_KIND: &str = "Deployment";
pub const DEFAULT_MAX_REPLICAS: i32 = 100;
pub const DEFAULT_COOLDOWN_SECONDS: i32 = 300;

/// Either of these two annotations, with the value `true`, stops the operator from writing a route's ScaledObject.
pub const SKIP: &str = "httpscaledobject.keda.sh/skip-scaledobject-creation";
pub const ORPHAN: &str = "httpscaledobject.keda.sh/orphan-scaledobject";
/// KEDA's webhook refuses a ScaledObject whose HPA would have a longer name.
const MAX_HPA_NAME: usize = 63;
const ADDRESS_KEY: &str = "scalerAddress";

pub fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("keda.sh", "v1alpha1", "ScaledObject"))
}

/// Returns the API group of an `apiVersion`, which is empty for the core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

const PAUSED_REPLICAS: &str = "autoscaling.keda.sh/paused-replicas";

/// Returns whether KEDA found the workload at zero replicas, and so would leave it there when the object is deleted.
pub fn restores_to_zero(scaled_object: &DynamicObject) -> bool {
    scaled_object.data["status"]["originalReplicaCount"] == 0
}

/// Returns the number of replicas at which a user has told KEDA to hold the workload.
pub fn paused_replicas(metadata: &ObjectMeta) -> Option<i32> {
    metadata.annotations.as_ref()?.get(PAUSED_REPLICAS)?.parse().ok()
}

/// Returns the patch to a ScaledObject's status with which KEDA leaves so many replicas when the object is deleted.
/// KEDA sets that field only once, and acts on it even when no part of Rouse is running.
pub fn restore_to(replicas: i32) -> serde_json::Value {
    serde_json::json!({"status": {"originalReplicaCount": replicas}})
}

/// Returns the annotation, if any, that keeps KEDA from adding replicas. KEDA reads all but a clear false as true.
pub fn paused_by(metadata: &ObjectMeta) -> Option<&'static str> {
    const NO: [&str; 6] = ["0", "f", "F", "false", "False", "FALSE"];
    let annotations = metadata.annotations.as_ref()?;
    [PAUSED_REPLICAS, "autoscaling.keda.sh/paused", "autoscaling.keda.sh/paused-scale-out"].into_iter().find(
        |&name| {
            annotations
                .get(name)
                .is_some_and(|value| name == PAUSED_REPLICAS || !NO.contains(&value.as_str()))
        },
    )
}

/// With the value `true`, each of these annotations keeps KEDA from taking a workload to zero.
pub const KEEP_AWAKE_ANNOTATIONS: [&str; 2] =
    ["autoscaling.keda.sh/paused-scale-in", "autoscaling.keda.sh/force-activation"];

/// Returns the setting, if any, for which the workload must not be taken to zero.
pub fn held_up_by(scaled_object: &DynamicObject) -> Option<String> {
    let spec = &scaled_object.data["spec"];
    let paused =
        paused_by(&scaled_object.metadata).filter(|_| paused_replicas(&scaled_object.metadata) != Some(0));
    let kept = KEEP_AWAKE_ANNOTATIONS.into_iter().find(|name| is_annotated(scaled_object, name));
    let minimum = spec["minReplicaCount"].as_i64().filter(|min| *min > 0 && spec["idleReplicaCount"] != 0);
    let annotation = paused.or(kept).map(|name| format!("the annotation {name}"));
    annotation.or(minimum.map(|min| format!("its minimum of replicas, which is {min}")))
}

/// Returns the workload's kind and name, once KEDA has recorded the kind in the ScaledObject's status.
pub fn scaled_workload(scaled_object: &DynamicObject) -> Option<(ApiResource, String)> {
    let found = &scaled_object.data["status"]["scaleTargetGVKR"];
    let kind =
        GroupVersionKind::gvk(found["group"].as_str()?, found["version"].as_str()?, found["kind"].as_str()?);
    let name = scaled_object.data["spec"]["scaleTargetRef"]["name"].as_str()?;
    Some((ApiResource::from_gvk_with_plural(&kind, found["resource"].as_str()?), name.into()))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ScaledObjectSpec {
    pub scale_target_ref: WorkloadRef,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub polling_interval: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_replica_count: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_replica_count: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cooldown_period: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_cooldown_period: Option<i32>,
    #[serde(default)]
    pub advanced: Advanced,
    pub triggers: Vec<Trigger>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadRef {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    pub name: String,
}

impl WorkloadRef {
    /// Returns the `apiVersion` and the kind, with KEDA's defaults for those that are missing or empty.
    pub fn version_and_kind(&self) -> (&str, &str) {
        let api_version = self.api_version.as_deref().filter(|version| !version.is_empty());
        let kind = self.kind.as_deref().filter(|kind| !kind.is_empty());
        (api_version.unwrap_or(DEFAULT_API_VERSION), kind.unwrap_or(DEFAULT_KIND))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Advanced {
    #[serde(default)]
    pub restore_to_original_replica_count: bool,
    #[serde(default, skip_serializing_if = "HpaConfig::is_empty")]
    pub horizontal_pod_autoscaler_config: HpaConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct HpaConfig {
    pub name: Option<String>,
}

impl HpaConfig {
    /// Names the HPA only if KEDA's own name for it would be too long.
    fn for_scaled_object(name: &str) -> Self {
        let usual = format!("keda-hpa-{name}");
        let shorten = || {
            let hash = format!("-{:08x}", SipHasher13::new().hash(name.as_bytes()) as u32);
            let start = &usual[..usual.floor_char_boundary(MAX_HPA_NAME - hash.len())];
            format!("{}{hash}", start.trim_end_matches(['-', '.']))
        };
        Self { name: (usual.len() > MAX_HPA_NAME).then(shorten) }
    }

    fn is_empty(&self) -> bool {
        self.name.is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trigger {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub metadata: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authentication_ref: Option<AuthenticationRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct AuthenticationRef {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
}

/// How KEDA reaches a scaler.
#[derive(Clone, Debug, Default)]
pub struct ScalerRef {
    pub address: String,
    /// The ClusterTriggerAuthentication with KEDA's certificate, under mutual TLS.
    pub authentication: Option<String>,
}

impl Trigger {
    pub fn for_route(kind: RouteKind, name: &str, scaler: &ScalerRef) -> Self {
        // KEDA only logs a missing authentication, and without `enableTLS` it would then connect in the clear.
        let tls = scaler.authentication.is_some().then_some(("enableTLS", "true"));
        let metadata = [(ADDRESS_KEY, &*scaler.address), (kind.trigger_key(), name)].into_iter().chain(tls);
        let reference = |name| AuthenticationRef { name, kind: Some("ClusterTriggerAuthentication".into()) };
        Self {
            kind: "external-push".into(),
            metadata: metadata.map(|(key, value)| (key.into(), value.into())).collect(),
            authentication_ref: scaler.authentication.clone().map(reference),
        }
    }

    /// Returns whether the trigger's address names this Service, in any of the forms that cluster DNS knows.
    pub fn calls(&self, service: &ObjectKey) -> bool {
        self.metadata.get(ADDRESS_KEY).is_some_and(|address| {
            let mut labels = address.trim_start_matches("dns:///").split(['.', ':']);
            labels.next() == Some(&service.name) && labels.next() == Some(&service.namespace)
        })
    }

    /// Returns the route that this trigger scales on, if the trigger is one of Rouse's.
    pub fn route(&self) -> Option<(RouteKind, &str)> {
        named_route(|key| self.metadata.get(key)).filter(|_| self.is_external())
    }

    /// Returns whether an external scaler answers the trigger. In a cluster, the webhook rewrites [`OWN_SCALER`].
    pub fn is_external(&self) -> bool {
        ["external", "external-push", OWN_SCALER].contains(&&*self.kind)
    }

    pub fn lacks_address(&self) -> bool {
        self.kind != OWN_SCALER && !self.metadata.contains_key(ADDRESS_KEY)
    }
}

/// Returns the route that a trigger's metadata names. An InterceptorRoute wins if both keys are there.
pub fn named_route<'a>(metadata: impl Fn(&str) -> Option<&'a String>) -> Option<(RouteKind, &'a str)> {
    [RouteKind::InterceptorRoute, RouteKind::HttpScaledObject]
        .into_iter()
        .find_map(|kind| Some((kind, metadata(kind.trigger_key())?.as_str())))
}

pub fn is_annotated(route: &DynamicObject, name: &str) -> bool {
    route.annotations().get(name).is_some_and(|value| value == "true")
}

impl ScaledObjectSpec {
    /// Returns the spec that the operator should write for a route, unless the route opts out or is being deleted.
    pub fn wanted_by(kind: RouteKind, route: &DynamicObject, scaler: &ScalerRef) -> Option<Self> {
        let opts_out = is_annotated(route, SKIP)
            || is_annotated(route, ORPHAN)
            || route.metadata.deletion_timestamp.is_some();
        let spec = Self::generate(kind, route, scaler).filter(|_| !opts_out)?;
        let rate = Route::from_object(kind, route).ok().and_then(|route| route.metrics.rate);
        Some(
            spec.with_polling(
                &ObjectKey::of(&route.metadata),
                rate.map_or(Duration::ZERO, |rate| rate.window),
            ),
        )
    }

    fn with_polling(mut self, route: &ObjectKey, window: Duration) -> Self {
        // KEDA warns of a polling interval on a workload that never reaches zero.
        if self.min_replica_count.is_some_and(|min| min > 0) {
            return self;
        }
        let cooldown = self.cooldown_period.unwrap_or(DEFAULT_COOLDOWN_SECONDS).try_into().unwrap_or(0);
        let Polling { interval, linger } = Polling::new(route, window, Duration::from_secs(cooldown));
        self.polling_interval = interval.as_secs().try_into().ok();
        for trigger in &mut self.triggers {
            trigger.metadata.insert(LINGER_KEY.into(), format!("{}s", linger.as_secs()));
        }
        self
    }

    /// Adds a trigger like the first for another route of the same kind, which leads to the same workload.
    pub fn add_route(&mut self, kind: RouteKind, name: &str) {
        let Some(mut trigger) = self.triggers.first().cloned() else { return };
        trigger.metadata.insert(kind.trigger_key().into(), name.into());
        self.triggers.push(trigger);
    }

    /// Returns a condition's reason and a finding if a stored HTTPScaledObject cannot have a ScaledObject.
    pub fn obstacle(&self, kind: RouteKind, route: &DynamicObject) -> Option<(&'static str, FieldFinding)> {
        let metric = &route.data["spec"]["scalingMetric"];
        if kind == RouteKind::InterceptorRoute {
            None
        } else if metric["concurrency"].is_object() && metric["requestRate"].is_object() {
            let fix = "set concurrency or requestRate. For both, use an InterceptorRoute.";
            Some(("InvalidSpec", FieldFinding::new("spec.scalingMetric", fix)))
        } else {
            let finding =
                FieldFinding::new("spec.scaleTargetRef.name", "is not set. Name the workload there.");
            self.scale_target_ref.name.is_empty().then_some(("TargetNotFound", finding))
        }
    }

    /// Returns what the route says of its ScaledObject, if it names a workload. That leaves out how KEDA polls it.
    pub fn generate(kind: RouteKind, route: &DynamicObject, scaler: &ScalerRef) -> Option<Self> {
        let workload = match kind {
            RouteKind::HttpScaledObject => workload_of(decode_spec(route, drop).ok()?),
            RouteKind::InterceptorRoute => {
                let spec = decode_spec::<InterceptorRouteSpec>(route, drop).ok()?;
                let mut workload = spec.workload?;
                if spec.scaling_metric.is_none() {
                    workload.max_replicas.get_or_insert(workload.min_replicas.unwrap_or(0).max(1));
                }
                // Connections from before the Service was attached go straight to its pods, and are not counted.
                if spec.attach.is_some() {
                    let cooldown = workload.cooldown_period.unwrap_or(DEFAULT_COOLDOWN_SECONDS);
                    workload
                        .initial_cooldown_period
                        .get_or_insert(cooldown.saturating_add(DEFAULT_LINGER.as_secs() as i32));
                }
                workload
            }
        };
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        Some(Self {
            scale_target_ref: WorkloadRef {
                api_version: given(workload.api_version),
                kind: given(workload.kind),
                name: workload.name,
            },
            polling_interval: None,
            min_replica_count: workload.min_replicas,
            max_replica_count: workload.max_replicas,
            cooldown_period: workload.cooldown_period,
            initial_cooldown_period: workload.initial_cooldown_period,
            advanced: Advanced {
                restore_to_original_replica_count: true,
                horizontal_pod_autoscaler_config: HpaConfig::for_scaled_object(&route.name_any()),
            },
            triggers: vec![Trigger::for_route(kind, &route.name_any(), scaler)],
        })
    }
}

fn workload_of(spec: HTTPScaledObjectSpec) -> Workload {
    let target = spec.scale_target_ref;
    Workload {
        name: target.name.unwrap_or_default(),
        api_version: target.api_version,
        kind: target.kind,
        min_replicas: spec.replicas.as_ref().and_then(|replicas| replicas.min),
        max_replicas: spec.replicas.as_ref().and_then(|replicas| replicas.max),
        cooldown_period: spec.scaledown_period,
        initial_cooldown_period: spec.initial_cooldown_period,
    }
}
