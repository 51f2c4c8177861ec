use proptest::{prelude::*, test_runner::RngSeed};
use tokio::sync::oneshot::error::TryRecvError;

use super::*;

const TOTAL: Cost = Cost { bytes: 120, descriptors: 12 };

fn flood<'a>(budget: &'a Hold, namespace: &str, bytes: usize, descriptors: usize) -> Vec<Reservation<'a>> {
    (0..200).filter_map(|_| budget.reserve(&namespace.into(), Cost { bytes, descriptors })).collect()
}

fn stands(charge: &mut Reservation<'_>) -> bool {
    charge.revoked.try_recv() == Err(TryRecvError::Empty)
}

fn standing(charges: &mut [Reservation<'_>]) -> usize {
    charges.iter_mut().map(stands).filter(|stands| *stands).count()
}

#[test]
fn one_namespace_may_take_everything_and_gives_up_its_newest_requests_to_the_next() {
    for (bytes, descriptors) in [(10, 0), (1, 1)] {
        let budget = Hold::new(TOTAL);
        let mut first = flood(&budget, "a", bytes, descriptors);
        assert_eq!(first.len(), 12);
        let mut second = flood(&budget, "b", bytes, descriptors);
        assert_eq!([standing(&mut first[..6]), standing(&mut first[6..]), standing(&mut second)], [6, 0, 6]);
        let mut third = flood(&budget, "c", bytes, descriptors);
        assert!(flood(&budget, "a", bytes, descriptors).is_empty());
        assert_eq!([standing(&mut first), standing(&mut second), standing(&mut third)], [4, 4, 4]);
    }
}

#[test]
fn a_request_that_is_larger_than_its_share_displaces_nothing() {
    let budget = Hold::new(TOTAL);
    let mut held = flood(&budget, "a", 10, 1);
    assert!(flood(&budget, "b", 70, 0).is_empty());
    assert_eq!(standing(&mut held), 12);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_more_stands_than_the_budget_and_all_of_it_comes_back(
        steps in prop::collection::vec(("[abc]", 1..50usize, 0..2usize, prop::option::weighted(0.3, any::<prop::sample::Index>())), 0..80)
    ) {
        let budget = Hold::new(TOTAL);
let mut held = Vec::new();
        for (namespace, bytes, descriptors, leaving) in steps {
            let cost = Cost { bytes, descriptors };
            held.extend(budget.reserve(&namespace.into(), cost).map(|charge| (cost, charge)));
            if let Some(index) = leaving.filter(|_| !held.is_empty()) {
                held.swap_remove(index.index(held.len()));
            }
            let mut sum = budget.state.lock().free;
            held.iter_mut().for_each(|(cost, charge)| if stands(charge) { sum += *cost });
            prop_assert_eq!(sum, TOTAL);
        }
        drop(held);
        let state = budget.state.lock();
        prop_assert!(state.free == TOTAL && state.namespaces.is_empty());
    }
}
