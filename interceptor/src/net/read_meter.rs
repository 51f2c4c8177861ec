//! Charges h2's read buffer, whose size shows in the room that each read offers.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, ReadBuf};

use crate::budget::{Account, Charge, costs::FIRST_READ_BUFFER};

pub(crate) struct ReadMeter {
    charge: Charge,
    /// The share was strained when the buffer last grew.
    is_throttled: bool,
}

impl ReadMeter {
    pub(crate) fn new(account: &Arc<Account>) -> Self {
        Self { charge: account.charge(0), is_throttled: false }
    }

    /// h2 decodes and keeps all that a read gives it, so under strain reads are kept small.
    pub(crate) fn poll_read(
        &mut self,
        io: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let growth = buffer.remaining().saturating_sub(FIRST_READ_BUFFER);
        if self.is_throttled || growth > self.charge.bytes() {
            self.charge.raise_to(growth);
            self.is_throttled = self.charge.account().is_strained();
        }
        if !self.is_throttled || growth == 0 {
            return Pin::new(io).poll_read(cx, buffer);
        }
        let mut part = ReadBuf::new(buffer.initialize_unfilled_to(FIRST_READ_BUFFER));
        ready!(Pin::new(io).poll_read(cx, &mut part))?;
        let count = part.filled().len();
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}
