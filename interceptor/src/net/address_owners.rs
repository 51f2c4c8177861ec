//! Which namespace each address of the cluster belongs to, as far as Services and EndpointSlices show.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use parking_lot::RwLock;

type Index = HashMap<IpAddr, Vec<Arc<str>>>;

/// The index is built only once a route leads to an ExternalName, since nothing else asks.
#[derive(Default)]
pub(crate) struct AddressOwners(RwLock<Option<Index>>);

impl AddressOwners {
    /// Returns whether `namespace` has the address, or `None` if no namespace does.
    pub(crate) fn is_owned_by(&self, ip: IpAddr, namespace: &str) -> Option<bool> {
        Some(self.0.read().as_ref()?.get(&ip)?.iter().any(|owner| **owner == *namespace))
    }

    /// Creates the index, and returns whether it is new, and so has to be told every address.
    pub(crate) fn start(&self) -> bool {
        let mut index = self.0.write();
        let is_new = index.is_none();
        index.get_or_insert_default();
        is_new
    }

    pub(crate) fn is_started(&self) -> bool {
        self.0.read().is_some()
    }

    pub(crate) fn replace(&self, namespace: &Arc<str>, before: &[IpAddr], after: &[IpAddr]) {
        let mut index = self.0.write();
        let Some(index) = index.as_mut() else { return };
        for &ip in after {
            index.entry(ip).or_default().push(namespace.clone());
        }
        for &ip in before {
            let Some(owners) = index.get_mut(&ip) else { continue };
            if let Some(position) = owners.iter().position(|owner| owner == namespace) {
                owners.swap_remove(position);
            }
            if owners.is_empty() {
                index.remove(&ip);
            }
        }
    }
}
