//! Decides the steps by which a namespace passes from the shared fleet to its own, and back.
//!
//! | Phase | Generated ScaledObjects and ingress Services use | The shared fleet serves the namespace |
//! |---|---|---|
//! | `Starting` | the shared fleet | yes |
//! | `Serving` | its own | yes |
//! | `Exclusive` | its own | no |
//! | `Leaving`, `Stopping` | the shared fleet | yes |
//!
//! Each fleet's scalers hear both fleets' interceptors throughout, so a request wakes its app
//! whichever way it came and whichever scaler KEDA asks.

use rouse_api::crd::FleetPhase;

#[derive(Clone, Copy, Debug)]
pub(super) struct Facts {
    pub(super) deleted: bool,
    pub(super) wants_exclusive: bool,
    /// An interceptor and a scaler are ready.
    pub(super) available: bool,
    /// The present phase has lasted for `PROPAGATION_DELAY`, so traffic has had time to follow it.
    pub(super) delay_passed: bool,
    /// No ingress Service of the namespace leads to the shared fleet.
    pub(super) moved_in: bool,
    /// Nothing in the namespace uses this fleet.
    pub(super) moved_out: bool,
}

pub(super) fn next(phase: FleetPhase, facts: Facts) -> FleetPhase {
    use FleetPhase::*;
    let Facts { deleted, wants_exclusive, available, delay_passed, moved_in, moved_out } = facts;
    match phase {
        Starting if deleted => Leaving,
        Starting if available => Serving,
        Serving if deleted && delay_passed => Leaving,
        Serving if deleted => Serving,
        // The shared fleet takes over while the tenant's fleet is down.
        Serving if !available => Starting,
        Serving if wants_exclusive && moved_in && delay_passed => Exclusive,
        Exclusive if deleted || !wants_exclusive => Serving,
        Leaving | Stopping if !deleted => Starting,
        Leaving if moved_out && delay_passed => Stopping,
        unchanged => unchanged,
    }
}

#[cfg(test)]
mod tests {
    use super::{FleetPhase::*, *};

    fn all_facts() -> impl Iterator<Item = Facts> {
        (0..64).map(|bits| {
            let [deleted, wants_exclusive, available, delay_passed, moved_in, moved_out] =
                std::array::from_fn(|bit| bits >> bit & 1 == 1);
            Facts { deleted, wants_exclusive, available, delay_passed, moved_in, moved_out }
        })
    }

    #[test]
    fn neither_fleet_stops_serving_before_its_traffic_has_had_time_to_move() {
        for facts in all_facts() {
            for phase in [Starting, Serving, Exclusive, Leaving, Stopping] {
                let safe = match (phase, next(phase, facts)) {
                    (before, after) if before == after => true,
                    (before, Exclusive) => {
                        before == Serving && facts.available && facts.moved_in && facts.delay_passed
                    }
                    (before, Stopping) => {
                        before == Leaving && facts.deleted && facts.moved_out && facts.delay_passed
                    }
                    (Exclusive, after) => after == Serving,
                    (Serving, Leaving) => facts.delay_passed,
                    _ => true,
                };
                assert!(safe, "{phase:?} with {facts:?}");
            }
        }
    }

    #[test]
    fn a_deleted_fleet_that_nothing_uses_stops_from_any_phase() {
        for facts in all_facts().filter(|facts| facts.deleted && facts.delay_passed && facts.moved_out) {
            for phase in [Starting, Serving, Exclusive, Leaving] {
                assert_eq!((0..3).fold(phase, |phase, _| next(phase, facts)), Stopping);
            }
        }
    }
}
