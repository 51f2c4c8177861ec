//! Sums the demand that interceptors report, for the scaler and the metrics API.
//!
//! [`follow`] fills a [`Store`] from the routes and the interceptors. A reader asks [`View::demand`], which answers
//! with a route's figures or with [`Unknown`], so that missing data cannot be read as zero.

mod config;
mod follow;
mod interceptors;
mod journal;
mod ledger;
pub mod metrics;
mod schedule;
mod store;
mod view;

pub use config::Config;
pub use follow::follow;
pub use journal::WakeHistory;
pub use ledger::Activity;
pub use schedule::KeptAwake;
pub use store::{Call, Store, Subscription};
pub use view::{Demand, Unknown, View};
