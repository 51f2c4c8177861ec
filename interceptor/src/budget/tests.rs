use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const MIB: usize = 1 << 20;
const LIMIT: Cost = Cost { bytes: 100 * MIB, descriptors: 100 };

fn fill(share: &Arc<Share>, cost: Cost) -> Vec<Arc<Account>> {
    std::iter::from_fn(|| share.admits(cost).then(|| Account::open(share.clone(), cost))).collect()
}

#[test]
fn one_namespace_may_take_four_fifths_and_each_later_one_still_finds_room() {
    for cost in [Cost { bytes: MIB, descriptors: 0 }, Cost { bytes: 0, descriptors: 1 }] {
        let budget = Budget::new(LIMIT, Cost::default(), Cost::default());
        let taken = ["a", "b", "c"].map(|namespace| fill(&budget.share_of(&namespace.into()), cost));
        assert_eq!(taken.each_ref().map(Vec::len), [80, 16, 3]);
        assert_eq!(budget.share_of(&"a".into()).pressure(), Pressure::Exhausted);
    }
}

#[test]
fn growth_past_the_budget_ends_the_large_user_and_not_the_small_one() {
    let budget = Budget::new(LIMIT, Cost::default(), Cost::default());
    let large = Account::open(budget.share_of(&"large".into()), Cost::default());
    let small = Account::open(budget.share_of(&"small".into()), Cost::default());
    let buffer = large.charge(90 * MIB);
    assert!(!large.is_revoked());
    buffer.set(98 * MIB);
    let _request = small.charge(MIB);
    assert!(large.is_revoked() && !small.is_revoked());
    assert_eq!(large.cost().bytes, 90 * MIB, "what is about to be freed must not crowd out others");
}

#[test]
fn a_small_namespace_is_admitted_while_the_budget_is_full() {
    let budget = Budget::new(LIMIT, Cost { bytes: 12 * MIB, descriptors: 6 }, Cost::default());
    let _all = Account::open(budget.share_of(&"large".into()), LIMIT);
    assert_eq!(fill(&budget.share_of(&"small".into()), Cost { bytes: MIB, descriptors: 1 }).len(), 3);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn all_of_the_budget_comes_back(steps in prop::collection::vec((0..6u8, 0..3usize, 0..MIB), 0..60)) {
        let budget = Budget::new(LIMIT, Cost::default(), Cost::default());
        let shares = ["a", "b", "c"].map(|namespace| budget.share_of(&namespace.into()));
        let accounts = shares.clone().map(|share| Account::open(share, costs::CONNECTION));
        let mut charges = Vec::new();
        let mut overrides = [None, None, None];
        for (step, index, bytes) in steps {
            match step {
                0 => charges.push(accounts[index].charge(bytes)),
                1 => charges.iter().take(1).for_each(|charge| charge.set(bytes)),
                2 => drop(charges.pop()),
                3 => drop(accounts[index].move_to(&shares[bytes % 3])),
                4 => _ = overrides[index].get_or_insert_with(|| accounts[index].override_payer(&budget.held)),
                _ => overrides[index] = None,
            }
            let by_account: usize = accounts.iter().map(|account| account.cost().bytes).sum();
            let by_share: usize = shares.iter().chain([&budget.held]).map(|share| share.used().bytes).sum();
            prop_assert_eq!([by_account, by_share], [budget.total.used().bytes; 2]);
        }
        drop((accounts, charges, overrides));
        prop_assert_eq!(budget.total.used(), Cost::default());
    }
}
