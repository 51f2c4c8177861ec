//! Charges hyper's read buffer, whose size shows in the room that each read offers.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, ReadBuf};

use crate::budget::{Account, Charge, costs::FIRST_READ_BUFFER};

pub(crate) struct ReadMeter {
    charge: Charge,
    /// The share was strained when the buffer last grew.
    is_throttled: AtomicBool,
}

impl ReadMeter {
    pub(crate) fn new(account: &Arc<Account>) -> Self {
        Self { charge: account.charge(0), is_throttled: AtomicBool::new(false) }
    }

    /// hyper doubles its buffer whenever a read fills it, so under strain reads are kept small.
    pub(crate) fn poll_read(
        &self,
        io: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let growth = buffer.remaining().saturating_sub(FIRST_READ_BUFFER);
        if self.is_throttled.load(Relaxed) || growth > self.charge.bytes() {
            self.charge.raise_to(growth);
            self.is_throttled.store(self.charge.account().is_strained(), Relaxed);
        }
        if !self.is_throttled.load(Relaxed) || growth == 0 {
            return Pin::new(io).poll_read(cx, buffer);
        }
        let mut part = ReadBuf::new(buffer.initialize_unfilled_to(FIRST_READ_BUFFER));
        ready!(Pin::new(io).poll_read(cx, &mut part))?;
        let count = part.filled().len();
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }

    pub(crate) fn growth(&self) -> usize {
        self.charge.bytes()
    }

    pub(crate) fn reset(&self) {
        self.charge.set(0);
    }
}
