//! What sleeping has saved: the record that the leading scaler keeps of each day, and the report that sums those.

mod day;
mod prices;
mod report;
mod since;

pub use day::{Day, Entry, LABEL, Tally, record_name, utc_date};
pub use prices::Prices;
pub use report::{Figures, Line, METHOD, Report, Totals};
pub use since::Since;

#[cfg(test)]
mod tests;
