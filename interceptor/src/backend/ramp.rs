//! How many released requests a pod may have unanswered.
//!
//! Handing a new pod every held request at once overruns its backlog and connection limits. So the
//! window starts small, and each answer lets another request out. It doubles at once while that
//! plainly helps, and otherwise now and then on trial.

use std::time::Duration;

pub(super) const STEP: Duration = Duration::from_millis(100);
pub(super) const FIRST_WINDOW: usize = 32;
/// The steps without a change after which the window is tried larger.
const SPELL: usize = 8;

pub(super) struct Ramp {
    pub(super) window: usize,
    steps: usize,
    /// In this step, and the most in any.
    answers: usize,
    most_answers: usize,
    waiting: usize,
    spell: Spell,
}

#[derive(Default)]
struct Spell {
    steps: usize,
    answers: usize,
    /// The answers of the spell before, if this one is a trial.
    to_beat: Option<usize>,
}

impl Default for Ramp {
    fn default() -> Self {
        Self {
            window: FIRST_WINDOW,
            steps: 0,
            answers: 0,
            most_answers: 0,
            waiting: usize::MAX,
            spell: Spell::default(),
        }
    }
}

impl Ramp {
    pub(super) fn answered(&mut self) {
        self.answers += 1;
    }

    /// Ends a step in which the window held requests back.
    pub(super) fn step(&mut self, waiting: usize, pods: usize) {
        let answers = std::mem::take(&mut self.answers);
        self.steps += 1;
        self.spell.steps += 1;
        self.spell.answers += answers;
        let doubles = match answers {
            // It may be warming up, so each pause is twice the last.
            0 => self.steps < SPELL && (self.steps + 1).is_power_of_two(),
            _ => is_well_above(answers, self.most_answers) || waiting >= self.waiting,
        };
        (self.most_answers, self.waiting) = (self.most_answers.max(answers), waiting);
        if doubles {
            (self.window, self.spell) = (self.window.saturating_mul(2), Spell::default());
        } else if self.spell.steps == SPELL {
            self.end_spell(pods);
        }
    }

    fn end_spell(&mut self, pods: usize) {
        let Spell { answers, to_beat, .. } = std::mem::take(&mut self.spell);
        // A pod that needs more than a spell for an answer cannot show that a trial failed.
        let is_quick = answers >= self.window.saturating_mul(pods);
        if is_quick && to_beat.is_some_and(|before| !is_well_above(answers, before)) {
            self.window /= 2;
        } else {
            (self.window, self.spell.to_beat) = (self.window.saturating_mul(2), Some(answers));
        }
    }
}

fn is_well_above(answers: usize, before: usize) -> bool {
    answers * 4 >= before * 5
}
