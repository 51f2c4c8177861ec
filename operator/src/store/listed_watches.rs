//! Watches the objects of each kind for as long as a ScalableKind lists it.

use std::{collections::HashMap, future::pending, mem, sync::Arc};

use futures::future::select_all;
use kube::{Client, api::DynamicObject};
use rouse_api::ObjectKey;
use rouse_platform::{
    cluster::{Quota, Scope, Watch},
    source::Feed,
};

use super::Store;
use crate::model::{Event, duck::Listing};

/// Each kind has a feed of its own, so that a kind that cannot be listed holds up no other work.
#[derive(Default)]
pub(crate) struct ScalableKindWatches(HashMap<Arc<str>, ListedWatch>);

struct ListedWatch {
    listing: Arc<Listing>,
    /// Dropping the feed ends the watch.
    feed: Feed<(ObjectKey, Option<Box<DynamicObject>>)>,
}

impl ScalableKindWatches {
    /// Starts and stops watches, so that there is one for each valid ScalableKind.
    pub(crate) fn update(&mut self, store: &Store, client: &Client) {
        let mut before = mem::take(&mut self.0);
        for (name, listed) in &store.duck.kinds {
            let Ok(listing) = &listed.listing else { continue };
            let current = before.remove(name).filter(|watch| Arc::ptr_eq(&watch.listing, listing));
            let watch = current.unwrap_or_else(|| start(listing.clone(), client, &store.installation.scope));
            self.0.insert(name.clone(), watch);
        }
    }

    /// This method is cancel-safe.
    pub(crate) async fn next(&mut self) -> Event {
        if self.0.is_empty() {
            return pending().await;
        }
        let batches = self.0.iter_mut().map(|(name, ListedWatch { feed, .. })| {
            Box::pin(async move {
                let objects = feed.next().await;
                Event::ListedObjects { kind: name.clone(), objects, is_synced: feed.is_synced() }
            })
        });
        select_all(batches).await.0
    }
}

/// The watch has no label selector, because the target of a ScaleAdapter needs no label.
fn start(listing: Arc<Listing>, client: &Client, scope: &Scope) -> ListedWatch {
    let mut feed = Feed::default();
    let filter = listing.clone();
    let watch = Watch::new(client, listing.resource.clone()).quota(Quota::others());
    watch.feed(&mut feed, scope, move |key, object| {
        let object = object.filter(|_| !key.namespace.is_empty() && filter.applies_in(&key.namespace));
        (key, object.map(|object| Box::new(filter.readable_part(object))))
    });
    ListedWatch { listing, feed }
}
