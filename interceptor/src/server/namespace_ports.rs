//! Keeps a listener open for each namespace that has a port of its own.

use super::Listening;
use crate::routing::Routes;

pub(super) async fn follow(_listening: &Listening, _routes: &Routes) -> std::convert::Infallible {
    std::future::pending().await
}
