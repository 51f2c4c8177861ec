//! Parses the metadata of a ScaledObject's trigger.

use std::time::Duration;

use rouse_api::{
    ObjectKey, duration,
    polling::DEFAULT_LINGER,
    route::{Route, RouteKind, sole_metric_name},
    scaled_object::{COLLECTOR_KEY, LINGER_KEY, named_route},
};
use rouse_demand::View;
use rouse_proto::external_scaler::{MetricSpec, ScaledObjectRef};
use tonic::Status;

const INTERCEPTORS_KEY: &str = "interceptorTargetPendingRequests";

pub(super) enum Trigger {
    Route(RouteTrigger),
    /// This metric scales the interceptors themselves, on the requests of all routes.
    Interceptors(MetricSpec),
}

pub(super) struct RouteTrigger {
    kind: RouteKind,
    pub(super) key: ObjectKey,
    /// A request keeps the route active for this long after its end.
    pub(super) linger: Duration,
}

impl Trigger {
    /// Fails with the code `UNKNOWN`, as the KEDA HTTP add-on does.
    pub(super) fn parse(object: &ScaledObjectRef) -> Result<Self, Status> {
        let metadata = &object.scaler_metadata;
        if let Some((kind, name)) = named_route(|key| metadata.get(key)) {
            let linger = metadata.get(LINGER_KEY).map_or(Ok(DEFAULT_LINGER), |text| duration::parse(text));
            let linger = linger.map_err(|error| Status::unknown(format!("linger: {error}")))?;
            let key = ObjectKey::new(&object.namespace, name);
            return Ok(Self::Route(RouteTrigger { kind, key, linger }));
        }
        if metadata.contains_key(COLLECTOR_KEY) {
            return Err(Status::unknown(
                "collectors are served by the Service metrics-api. Name that in scalerAddress",
            ));
        }
        let Some(target) = metadata.get(INTERCEPTORS_KEY) else {
            return Err(Status::unknown(
                "the trigger's metadata must have interceptorRoute or httpScaledObject",
            ));
        };
        let Ok(target @ 1..) = target.parse::<i64>() else {
            return Err(Status::unknown(format!("{INTERCEPTORS_KEY}: {target:?} is not a positive integer")));
        };
        let metric = sole_metric_name(&ObjectKey::new(&object.namespace, &object.name));
        Ok(Self::Interceptors(MetricSpec::new(metric, target as f64)))
    }
}

impl RouteTrigger {
    pub(super) fn route<'a>(&self, view: &'a View) -> Option<&'a Route> {
        view.catalog.get(self.kind, &self.key).map(AsRef::as_ref)
    }

    pub(super) fn not_found_error(&self) -> Status {
        Status::unknown(format!(
            "{} {} does not exist, is invalid, or is in a namespace that is not watched",
            self.kind, self.key
        ))
    }
}
