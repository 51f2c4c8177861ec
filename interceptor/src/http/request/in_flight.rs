//! The guards of one request, which its response takes over, because a request that streams is still in flight.

use std::sync::Arc;

use http::StatusCode;

use super::{Error, Session};
use crate::{
    gate::Visit,
    http::inbound::ActiveRequest,
    observe::{HoldOutcome, Record},
};

/// The request is recorded on drop, so that a cancelled one is recorded too.
pub(super) struct InFlight {
    /// This keeps the client's connection busy, and has the account that pays for the request.
    pub(super) active: ActiveRequest,
    /// This counts the request as demand for its route.
    pub(super) visit: Visit,
    pub(super) record: Record,
    /// The pod's connection goes back to the session's logins or its proxy's pool when the response ends.
    pub(super) session: Arc<Session>,
    /// The response asks the client for the next step of a login on the connection.
    pub(super) continues_login: bool,
}

impl InFlight {
    pub(super) fn failed(&mut self, error: &Error) {
        self.record.status = error.status();
        // Any 504 ends a hold as a timeout. Stopping a timer that is not running does nothing.
        if self.record.status == StatusCode::GATEWAY_TIMEOUT {
            self.visit.hold_timer.stop(HoldOutcome::Timeout);
        }
        if self.record.status.is_server_error() {
            self.record.log_failure(&self.active.client.server.telemetry, "request failed", error);
        }
    }

    pub(super) fn cut_short(&self, error: &Error) {
        self.record.log_failure(&self.active.client.server.telemetry, "response cut short", error);
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.visit.hold_timer.stop(HoldOutcome::Cancelled);
        self.record.finish(&self.active.client.server.telemetry);
    }
}
