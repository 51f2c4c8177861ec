//! How many released requests a pod may have unanswered.
//!
//! Handing a new pod every held request at once overruns its backlog and connection limits. So the
//! window starts small, and each answer lets another request out. It doubles only while that helps.

use std::time::Duration;

pub(super) const STEP: Duration = Duration::from_millis(100);
pub(super) const FIRST_WINDOW: usize = 32;
/// A silent pod may be slow by nature or still warming up, so its window doubles after 1, 2, 4 and
/// then every this many steps.
const LONGEST_PAUSE: usize = 8;

pub(super) struct Ramp {
    pub(super) window: usize,
    answers: usize,
    most_answers: usize,
    waiting: usize,
    silent_steps: usize,
}

impl Default for Ramp {
    fn default() -> Self {
        Self { window: FIRST_WINDOW, answers: 0, most_answers: 0, waiting: usize::MAX, silent_steps: 0 }
    }
}

impl Ramp {
    pub(super) fn answered(&mut self) {
        self.answers += 1;
    }

    /// Ends a step in which the window held requests back.
    pub(super) fn step(&mut self, waiting: usize) {
        let answers = std::mem::take(&mut self.answers);
        self.silent_steps = if answers == 0 { self.silent_steps + 1 } else { 0 };
        let last_doubling_helped = answers * 4 >= self.most_answers * 5;
        let arrivals_outrun_answers = waiting >= self.waiting;
        let doubles = match self.silent_steps + 1 {
            1 => last_doubling_helped || arrivals_outrun_answers,
            steps => steps.is_power_of_two() || steps.is_multiple_of(LONGEST_PAUSE),
        };
        if doubles {
            self.window = self.window.saturating_mul(2);
        }
        self.most_answers = self.most_answers.max(answers);
        self.waiting = waiting;
    }
}
