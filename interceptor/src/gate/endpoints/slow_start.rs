//! Limits how many released callers a pod may have unanswered.
//!
//! Handing a new pod every held caller at once overruns its backlog and connection limits. So the window starts
//! small, and each answer lets another caller out. The window doubles at once while that plainly helps, and
//! otherwise now and then on trial.

use std::time::Duration;

pub(super) const STEP: Duration = Duration::from_millis(100);
pub(super) const FIRST_WINDOW: usize = 32;
/// A larger window is tried after this many steps without a change, and is judged after as many more.
const STEPS_PER_TRIAL: usize = 8;

#[derive(Default)]
pub(super) struct SlowStart {
    doublings: u32,
    steps: usize,
    answers_in_step: usize,
    most_answers_in_a_step: usize,
    waiting_at_last_step: Option<usize>,
    period: Period,
}

/// A period is the time since the window last changed.
#[derive(Default)]
struct Period {
    steps: usize,
    answers: usize,
    /// During a trial, this is the number of answers before the window was doubled. The larger window is kept if it
    /// gives 25% more.
    baseline_answers: Option<usize>,
}

impl SlowStart {
    pub(super) fn window(&self) -> usize {
        FIRST_WINDOW.saturating_mul(2_usize.saturating_pow(self.doublings))
    }

    pub(super) fn answered(&mut self) {
        self.answers_in_step += 1;
    }

    /// Ends a step in which the window held callers back.
    pub(super) fn step(&mut self, waiting: usize, pods: usize) {
        let answers = std::mem::take(&mut self.answers_in_step);
        self.steps += 1;
        self.period.steps += 1;
        self.period.answers += answers;
        let has_queue_shrunk =
            self.waiting_at_last_step.replace(waiting).is_none_or(|before| waiting < before);
        let doubles = match answers {
            // A silent pod may be warming up, so each pause before a doubling is twice as long as the last.
            0 => self.steps < STEPS_PER_TRIAL && (self.steps + 1).is_power_of_two(),
            _ => is_well_above(answers, self.most_answers_in_a_step) || !has_queue_shrunk,
        };
        self.most_answers_in_a_step = self.most_answers_in_a_step.max(answers);
        if doubles {
            self.doublings += 1;
            self.period = Period::default();
        } else if self.period.steps == STEPS_PER_TRIAL {
            self.end_period(pods);
        }
    }

    fn end_period(&mut self, pods: usize) {
        let Period { answers, baseline_answers, .. } = std::mem::take(&mut self.period);
        // A pod that needs more than a period for an answer cannot show that a trial has failed.
        let is_quick = answers >= self.window().saturating_mul(pods);
        if is_quick && baseline_answers.is_some_and(|baseline| !is_well_above(answers, baseline)) {
            self.doublings -= 1;
        } else {
            self.doublings += 1;
            self.period.baseline_answers = Some(answers);
        }
    }
}

fn is_well_above(answers: usize, before: usize) -> bool {
    answers * 4 >= before * 5
}
