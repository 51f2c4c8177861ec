//! How many released requests a pod may have unanswered.
//!
//! Handing a new pod every held request at once overruns its backlog and connection limits. So the
//! window starts small, and each answer lets another request out. It doubles only while that helps.

use std::time::Duration;

pub(super) const STEP: Duration = Duration::from_millis(100);
pub(super) const FIRST_WINDOW: usize = 32;

pub(super) struct Ramp {
    pub(super) window: usize,
    answers: usize,
    most_answers: usize,
    waiting: usize,
}

impl Default for Ramp {
    fn default() -> Self {
        Self { window: FIRST_WINDOW, answers: 0, most_answers: 0, waiting: usize::MAX }
    }
}

impl Ramp {
    pub(super) fn answered(&mut self) {
        self.answers += 1;
    }

    /// Ends a step in which the window held requests back.
    pub(super) fn step(&mut self, waiting: usize) {
        let answers = std::mem::take(&mut self.answers);
        let pod_takes_its_time = answers == 0;
        let last_doubling_helped = answers * 4 >= self.most_answers * 5;
        let arrivals_outrun_answers = waiting >= self.waiting;
        if pod_takes_its_time || last_doubling_helped || arrivals_outrun_answers {
            self.window = self.window.saturating_mul(2);
        }
        self.most_answers = self.most_answers.max(answers);
        self.waiting = waiting;
    }
}
