//! `rouse check` and `rouse explain`. Both gather objects, and print what `rouse_diagnosis` finds in them.

pub(crate) mod check;
pub(crate) mod explain;
mod explanation;
mod gather;
mod matching;
mod owners;
mod validation;

#[cfg(test)]
mod tests;
