//! Reads a large body before it has a pod, within the hold's budget.

use std::{future::pending, sync::Arc};

use futures::{StreamExt, stream::FuturesUnordered};

use crate::{
    budget::{Cost, Hold, Reservation},
    http::request_body::{BodyFault, Upload},
    limits::MAX_BUFFERED_BODY,
};

const FIRST_STEP: usize = 16 * 1024;
/// Room is reserved as the body arrives, so that a client cannot take it by merely declaring a length.
const GROWTH: usize = 4;

/// Dropping this frees the room in the hold. What has been read stays charged to the request's account.
pub(super) struct Buffering<'a> {
    body: &'a Upload,
    hold: &'a Hold,
    namespace: &'a Arc<str>,
    reservations: Vec<Reservation<'a>>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Buffered {
    /// The body has ended, or enough of it has been read.
    Enough,
    /// The body was not required, and is too large or the hold cannot spare the room.
    InPart,
    NoRoom,
}

impl<'a> Buffering<'a> {
    pub(super) fn new(body: &'a Upload, hold: &'a Hold, namespace: &'a Arc<str>) -> Self {
        Self { body, hold, namespace, reservations: Vec::new() }
    }

    /// Returns whether the hold has room.
    pub(super) fn reserve(&mut self, cost: Cost) -> bool {
        self.hold.reserve(self.namespace, cost).map(|room| self.reservations.push(room)).is_some()
    }

    /// The caller has paid for what was read before. A body that is not required gets only room that can be spared.
    pub(super) async fn read(
        &mut self,
        is_required: bool,
        mut is_enough: impl FnMut(&[u8]) -> bool + Send,
    ) -> Result<Buffered, BodyFault> {
        let body = self.body;
        let declared = body.length().map(|length| length.try_into().unwrap_or(usize::MAX));
        let mut paid = body.kept_bytes();
        loop {
            if paid > MAX_BUFFERED_BODY || declared > Some(MAX_BUFFERED_BODY) {
                return if is_required { Err(BodyFault::TooLarge) } else { Ok(Buffered::InPart) };
            }
            let limit =
                (paid * GROWTH).max(FIRST_STEP).min(declared.unwrap_or(MAX_BUFFERED_BODY) + 1).max(paid);
            if !is_required && !self.hold.can_spare(declared.unwrap_or(limit).saturating_sub(paid)) {
                return Ok(Buffered::InPart);
            }
            if !self.reserve(Cost { bytes: limit - paid, descriptors: 0 }) {
                return Ok(Buffered::NoRoom);
            }
            paid = limit;
            tokio::select! {
                biased;
                is_done = body.read_ahead(limit, &mut is_enough) => if is_done? { return Ok(Buffered::Enough) },
                () = self.revoked() => return Ok(Buffered::NoRoom),
            }
        }
    }

    /// Returns when some of the room has gone to another namespace.
    pub(super) async fn revoked(&mut self) {
        let mut all = FuturesUnordered::from_iter(self.reservations.iter_mut().map(Reservation::revoked));
        if all.next().await.is_none() {
            pending().await
        }
    }
}
