//! `rouse check` and `rouse explain`. Both gather objects, hand them to `rouse_diagnosis`, and print the
//! result.

pub(crate) mod check;
pub(crate) mod explain;
mod explanation;
mod gather;
mod matching;
mod owners;
mod validation;

#[cfg(test)]
mod tests;
