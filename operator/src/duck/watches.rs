//! The watches on ScalableKinds and adapters, and one on each listed kind for as long as it is listed.

use std::{collections::HashMap, future::pending, sync::Arc};

use crate::duck_typing::Listing;
use futures::future::select_all;
use kube::{Client, api::DynamicObject};
use rouse_api::{
    ObjectKey,
    crd::{ScalableKind, ScaleAdapter},
};
use rouse_platform::{
    cluster::{Scope, Watch},
    source::Feed,
};

use super::{Event, Store};
use crate::cache;

pub(crate) fn watch(feed: &mut Feed<cache::Event>, client: &Client, scope: &Scope) {
    use cache::Event::Duck;
    let kinds = Watch::of::<ScalableKind>(client).optional();
    kinds.feed(feed, &Scope::default(), |key, object| Duck(Event::Kind(key.name, object)));
    let adapters = Watch::of::<ScaleAdapter>(client).optional();
    adapters.feed(feed, scope, |key, object| Duck(Event::Adapter(key, object)));
}

struct Running {
    listing: Arc<Listing>,
    /// Dropping it ends the watch.
    feed: Feed<(ObjectKey, Option<Box<DynamicObject>>)>,
}

/// Apart from the operator's feed, so that a kind that cannot be listed holds up no other work.
#[derive(Default)]
pub(crate) struct ObjectWatches(HashMap<Arc<str>, Running>);

impl ObjectWatches {
    pub(crate) fn follow(&mut self, store: &Store, client: &Client, scope: &Scope) {
        let mut before = std::mem::take(&mut self.0);
        for (name, listed) in &store.kinds {
            let Ok(listing) = &listed.listing else { continue };
            let current = before.remove(name).filter(|running| Arc::ptr_eq(&running.listing, listing));
            self.0.insert(name.clone(), current.unwrap_or_else(|| start(listing.clone(), client, scope)));
        }
    }

    /// Cancel-safe.
    pub(crate) async fn next(&mut self) -> Event {
        if self.0.is_empty() {
            return pending().await;
        }
        let batches = self.0.iter_mut().map(|(name, Running { feed, .. })| {
            Box::pin(async move {
                let objects = feed.next().await;
                Event::Objects(name.clone(), objects, feed.is_synced())
            })
        });
        select_all(batches).await.0
    }
}

/// Of all objects, since an adapter's target needs no label.
fn start(listing: Arc<Listing>, client: &Client, scope: &Scope) -> Running {
    let (mut feed, filter) = (Feed::default(), listing.clone());
    Watch::new(client, listing.resource.clone()).feed(&mut feed, scope, move |key, object| {
        let object = object.filter(|_| !key.namespace.is_empty() && filter.applies_in(&key.namespace));
        (key, object.map(|object| Box::new(filter.readable_part(object))))
    });
    Running { listing, feed }
}
