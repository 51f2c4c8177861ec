//! What happens around a wake. `proxy::holding` has the hold itself.

mod bursts;
mod fairness;
mod group_wake;
mod waiting_page;
mod wake_records;
