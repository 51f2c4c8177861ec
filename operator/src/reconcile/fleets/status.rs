//! Decides what a fleet's status says.

use rouse_api::{
    crd::{FleetPhase, HTTPScalingComponentsStatus},
    service::service_ports,
};
use rouse_platform::cluster::status::Verdict;

use super::hand_over::Facts;
use crate::model::{Child, Children, Component, FLEET_LABEL, Fleet, Kind};

/// `dependents` names the tenant's ScaledObjects and ingress Services that still lead to the fleet.
pub(super) fn ready(fleet: &Fleet, phase: FleetPhase, facts: Facts, dependents: &[String]) -> Verdict {
    let tenant = fleet.tenant();
    let deployments = Component::BOTH.map(|component| fleet.name_of(component).name).join(" and ");
    // The operator moves its own objects within the delay, so any that remain must be moved by their owner.
    let is_overdue = fleet.phase() == Some(phase) && facts.delay_passed;
    match phase {
        FleetPhase::Starting => {
            let message = format!(
                "Waiting for a ready pod in each of the Deployments {deployments}. The shared fleet serves {tenant}."
            );
            Verdict::in_progress("Starting", message)
        }
        FleetPhase::Serving => {
            Verdict::yes("Serving", format!("This fleet and the shared one both serve {tenant}."))
        }
        FleetPhase::Exclusive if facts.available => {
            Verdict::yes("Exclusive", format!("Only this fleet serves {tenant}."))
        }
        FleetPhase::Exclusive => {
            let message = format!(
                "One of the Deployments {deployments} has no ready pod. Repair it, or unset spec.exclusive."
            );
            Verdict::no("Unavailable", message)
        }
        FleetPhase::Leaving if is_overdue && !facts.moved_out => {
            let dependents = dependents.join(", ");
            let message =
                format!("The fleet stays while these use it: {dependents}. Point them at the shared fleet.");
            Verdict::no("InUse", message)
        }
        FleetPhase::Leaving => {
            Verdict::in_progress("Leaving", format!("Handing {tenant} back to the shared fleet."))
        }
        FleetPhase::Stopping => Verdict::in_progress("Stopping", "Waiting for the pods to drain."),
    }
}

/// Returns the status without its conditions.
pub(super) fn fields(fleet: &Fleet, phase: FleetPhase, stored: &Children) -> HTTPScalingComponentsStatus {
    let deployment = stored.get(&(Kind::Deployment, fleet.name_of(Component::Interceptor)));
    let interceptors = deployment.and_then(|child| child.as_deployment()?.status.as_ref());
    let scaler = fleet.name_of(Component::Scaler);
    let service = stored.get(&(Kind::Service, scaler.clone())).and_then(Child::as_service);
    let grpc = service.into_iter().flat_map(service_ports).find(|port| port.name.as_deref() == Some("grpc"));
    HTTPScalingComponentsStatus {
        phase: Some(phase),
        replicas: interceptors.and_then(|status| status.replicas).or(Some(0)),
        ready_replicas: interceptors.and_then(|status| status.ready_replicas).or(Some(0)),
        selector: Some(format!("{FLEET_LABEL}={},app.kubernetes.io/component=interceptor", fleet.key.name)),
        proxy_service: Some(fleet.proxy_service().name.to_string()),
        // The address ends in `.svc`, so that one wildcard in the scalers' certificate covers every fleet.
        scaler_address: grpc.map(|port| format!("{}.{}.svc:{}", scaler.name, scaler.namespace, port.port)),
        conditions: Vec::new(),
    }
}
