//! A piece of a body that stays charged until h2 has written it, which can be long after its request has ended.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::{Account, Charge, costs};

#[derive(Default)]
pub(crate) struct Chunk {
    data: Bytes,
    _charge: Option<Charge>,
}

impl Chunk {
    pub(crate) fn new(data: Bytes, account: &Arc<Account>) -> Self {
        Self { _charge: Some(account.charge(costs::CHUNK + data.len())), data }
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.data.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.data
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
    }
}
