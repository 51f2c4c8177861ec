//! What happens around a wake. `interceptor/tests/proxy/holding.rs` has the hold itself.

mod bursts;
mod fairness;
mod group_wake;
mod waiting_page;
mod wake_records;
