//! Lists objects a page at a time.

use std::fmt::Debug;

use kube::{Api, api::ListParams};
use serde::de::DeserializeOwned;

pub struct Pages<K> {
    api: Api<K>,
    /// These parameters ask for the next page, if there is one.
    next: Option<ListParams>,
}

impl<K: Clone + DeserializeOwned + Debug> Pages<K> {
    pub fn new(api: Api<K>, params: ListParams) -> Self {
        Self { api, next: Some(params) }
    }

    pub async fn next(&mut self) -> kube::Result<Option<Vec<K>>> {
        let Some(params) = self.next.take() else { return Ok(None) };
        let page = self.api.list(&params).await?;
        let token = page.metadata.continue_.filter(|token| !token.is_empty());
        self.next = token.map(|token| params.continue_token(&token));
        Ok(Some(page.items))
    }
}
