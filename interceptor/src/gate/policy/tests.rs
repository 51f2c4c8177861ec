use Decision::{Refuse, Substitute, UseFallback, Wait};

use super::*;

type Answers = Substitutes<&'static str>;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

const PLAIN: Policy =
    Policy { hold_timeout: Some(seconds(30)), start_timeout: seconds(30), max_held: 1, has_fallback: false };
const FALLBACK: Policy = Policy { has_fallback: true, ..PLAIN };
const UNLIMITED: Policy = Policy { hold_timeout: None, ..PLAIN };

const NONE: Answers = Substitutes { at_once: None, after: None, when_full: None };
const PLACEHOLDER: Answers = Substitutes { at_once: Some("placeholder"), ..NONE };
const OVERFLOW: Answers = Substitutes { when_full: Some("placeholder"), ..NONE };
const PAGE: Answers = Substitutes { after: Some((seconds(5), "page")), ..NONE };
const LATE_PAGE: Answers = Substitutes { after: Some((seconds(90), "page")), ..NONE };
const ALL: Answers = Substitutes { at_once: Some("placeholder"), when_full: Some("placeholder"), ..PAGE };

fn arriving(wake_age: u64) -> Stage {
    Stage::Arriving { wake_age: seconds(wake_age) }
}

fn held(waited: u64) -> Stage {
    Stage::Held { waited: seconds(waited), refused_for: None }
}

fn refused(waited: u64, refused_for: u64) -> Stage {
    Stage::Held { waited: seconds(waited), refused_for: Some(seconds(refused_for)) }
}

fn cold(stage: Stage) -> Situation {
    Situation { is_cold: true, is_on_fallback: false, is_fallback_down: false, stage }
}

fn warm(stage: Stage) -> Situation {
    Situation { is_cold: false, ..cold(stage) }
}

fn on_fallback(stage: Stage) -> Situation {
    Situation { is_on_fallback: true, ..cold(stage) }
}

fn fallback_down(stage: Stage) -> Situation {
    Situation { is_fallback_down: true, ..cold(stage) }
}

#[track_caller]
fn check<const N: usize>(rows: [(Policy, Answers, Situation, Decision<&str>); N]) {
    for (row, (policy, substitutes, situation, expected)) in rows.into_iter().enumerate() {
        assert_eq!(decide(&policy, &substitutes, &situation), expected, "row {row}: {situation:?}");
    }
}

#[test]
fn an_arriving_caller_is_held_unless_a_placeholder_or_an_overdue_wake_says_otherwise() {
    check([
        (PLAIN, NONE, cold(arriving(0)), Wait(seconds(0))),
        (PLAIN, PLACEHOLDER, cold(arriving(0)), Substitute("placeholder")),
        (PLAIN, PLACEHOLDER, warm(arriving(0)), Wait(seconds(0))),
        (PLAIN, OVERFLOW, cold(arriving(0)), Wait(seconds(0))),
        (PLAIN, ALL, cold(arriving(0)), Wait(seconds(0))),
        (PLAIN, PAGE, cold(arriving(30)), Wait(seconds(0))),
        (FALLBACK, NONE, cold(arriving(30)), Wait(seconds(0))),
        (FALLBACK, PAGE, cold(arriving(29)), Wait(seconds(0))),
        (FALLBACK, PAGE, cold(arriving(30)), UseFallback),
        (FALLBACK, PAGE, on_fallback(arriving(30)), Wait(seconds(0))),
        (FALLBACK, ALL, on_fallback(arriving(30)), Substitute("placeholder")),
    ]);
}

#[test]
fn a_caller_that_finds_the_hold_full_gets_a_substitute_or_is_refused() {
    check([
        (PLAIN, NONE, cold(Stage::HoldFull), Refuse(Refusal::HoldFull)),
        (FALLBACK, NONE, cold(Stage::HoldFull), Refuse(Refusal::HoldFull)),
        (PLAIN, PLACEHOLDER, warm(Stage::HoldFull), Refuse(Refusal::HoldFull)),
        (PLAIN, PAGE, warm(Stage::HoldFull), Refuse(Refusal::HoldFull)),
        (PLAIN, OVERFLOW, cold(Stage::HoldFull), Substitute("placeholder")),
        (PLAIN, ALL, warm(Stage::HoldFull), Substitute("placeholder")),
        (PLAIN, ALL, cold(Stage::HoldFull), Substitute("page")),
    ]);
}

#[test]
fn a_held_caller_waits_until_its_timeout_or_its_delayed_answer() {
    check([
        (PLAIN, NONE, cold(held(10)), Wait(seconds(20))),
        (PLAIN, NONE, cold(held(30)), Refuse(Refusal::NoPodReady(seconds(30)))),
        (PLAIN, OVERFLOW, warm(held(31)), Refuse(Refusal::NoPodReady(seconds(30)))),
        (UNLIMITED, NONE, cold(held(86_400)), Wait(CONNECT_PATIENCE)),
        (FALLBACK, NONE, cold(held(30)), UseFallback),
        (PLAIN, PAGE, cold(held(2)), Wait(seconds(3))),
        (PLAIN, PAGE, cold(held(5)), Substitute("page")),
        (PLAIN, PAGE, warm(held(5)), Wait(seconds(25))),
        (PLAIN, LATE_PAGE, cold(held(30)), Substitute("page")),
        (FALLBACK, PAGE, cold(held(5)), Substitute("page")),
        (FALLBACK, LATE_PAGE, cold(held(30)), UseFallback),
    ]);
}

#[test]
fn a_caller_whose_pods_refuse_connections_outlasts_its_timeout_but_not_its_patience() {
    check([
        (PLAIN, NONE, warm(refused(10, 10)), Wait(seconds(20))),
        (PLAIN, NONE, warm(refused(40, 40)), Wait(RECHECK)),
        (UNLIMITED, NONE, warm(refused(40, 40)), Wait(seconds(20))),
        (PLAIN, NONE, warm(refused(60, 60)), Refuse(Refusal::Unreachable)),
        (FALLBACK, NONE, warm(refused(40, 40)), Wait(RECHECK)),
        (FALLBACK, PAGE, on_fallback(refused(40, 10)), Wait(RECHECK)),
        (FALLBACK, PAGE, on_fallback(refused(90, 60)), Refuse(Refusal::Unreachable)),
        (PLAIN, PAGE, cold(refused(2, 1)), Wait(seconds(3))),
        (PLAIN, PAGE, cold(refused(5, 1)), Substitute("page")),
    ]);
}

#[test]
fn a_caller_whose_fallback_is_down_goes_on_waiting_for_its_own_pods() {
    check([
        (FALLBACK, NONE, fallback_down(held(10)), Wait(seconds(20))),
        (FALLBACK, NONE, fallback_down(held(30)), Wait(RECHECK)),
        (FALLBACK, NONE, fallback_down(held(89)), Wait(RECHECK)),
        (FALLBACK, NONE, fallback_down(held(90)), Refuse(Refusal::Unreachable)),
        (FALLBACK, PAGE, fallback_down(arriving(30)), Wait(seconds(0))),
        (FALLBACK, PAGE, fallback_down(held(5)), Substitute("page")),
        (FALLBACK, LATE_PAGE, fallback_down(held(30)), Wait(RECHECK)),
        (FALLBACK, LATE_PAGE, fallback_down(held(90)), Substitute("page")),
    ]);
}
