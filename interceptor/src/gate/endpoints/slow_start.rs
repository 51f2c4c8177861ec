//! Limits how many released callers a pod may have unanswered.
//!
//! Handing a new pod every held caller at once overruns its backlog and connection limits. So the window starts
//! small, and each answer lets another caller out. The window doubles at once while that plainly helps a quick pod.
//! Otherwise it doubles on trial, each time that the pod has answered a whole window.

use std::time::Duration;

pub(super) const STEP: Duration = Duration::from_millis(100);
pub(super) const FIRST_WINDOW: usize = 32;
/// A trial lasts at least this many steps, and a pod that answers a whole window in that time is quick.
const STEPS_PER_TRIAL: usize = 8;
const FIRST_SILENT_STEPS: usize = 10;

#[derive(Default)]
pub(super) struct SlowStart {
    doublings: u32,
    answers_in_step: usize,
    most_answers_in_a_step: usize,
    waiting_at_last_step: Option<usize>,
    silent_steps: usize,
    /// A silence doubles the window once it has lasted this many steps longer than the first had to.
    patience: usize,
    period: Period,
    /// During a trial, this is the period before the window was doubled.
    baseline: Option<Period>,
}

/// A period is the time since the window last changed.
#[derive(Clone, Copy, Default)]
struct Period {
    steps: usize,
    answers: usize,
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
        self.period.steps += 1;
        self.period.answers += answers;
        if answers == 0 {
            self.silent_steps += 1;
        } else {
            // A pause that ended in an answer shows how slow the pod is, so the like of it is no longer silence.
            self.patience = self.patience.max(std::mem::take(&mut self.silent_steps) * 2);
        }
        let has_queue_shrunk =
            self.waiting_at_last_step.replace(waiting).is_none_or(|before| waiting < before);
        let is_record = is_well_above(answers, self.most_answers_in_a_step);
        self.most_answers_in_a_step = self.most_answers_in_a_step.max(answers);
        let whole_window = self.window().saturating_mul(pods);
        let is_quick =
            self.period.answers * STEPS_PER_TRIAL >= whole_window.saturating_mul(self.period.steps);

        if answers > 0 && is_quick && (is_record || !has_queue_shrunk) {
            self.double(None);
        } else if self.silent_steps >= FIRST_SILENT_STEPS + self.patience {
            // A silent pod may be warming up or may have long polls, and nothing tells which. Each pause is twice as
            // long as the last, so the window grows in proportion to the time.
            self.patience = self.silent_steps * 2;
            self.double(None);
        } else if self.period.steps >= STEPS_PER_TRIAL && self.period.answers >= whole_window {
            self.end_period();
        }
    }

    fn end_period(&mut self) {
        let Period { steps, answers } = self.period;
        match self.baseline.take() {
            Some(before) if !is_well_above(answers * before.steps, before.answers * steps) => {
                self.doublings -= 1;
                self.period = Period::default();
            }
            _ => self.double(Some(self.period)),
        }
    }

    fn double(&mut self, baseline: Option<Period>) {
        self.doublings += 1;
        self.baseline = baseline;
        self.period = Period::default();
    }
}

/// A larger window has helped if it gives 25% more.
fn is_well_above(answers: usize, before: usize) -> bool {
    answers * 4 >= before * 5
}
