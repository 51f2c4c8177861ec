//! The addresses of the admin namespace's pods, as far as its EndpointSlices show.

use std::{collections::HashMap, net::IpAddr};

use parking_lot::RwLock;
use rouse_api::{ObjectKey, service::Endpoints};

#[derive(Default)]
pub(crate) struct AdminPods(RwLock<HashMap<ObjectKey, Box<[IpAddr]>>>);

impl AdminPods {
    pub(crate) fn contains(&self, ip: IpAddr) -> bool {
        self.0.read().values().any(|addresses| addresses.contains(&ip))
    }

    /// Returns the size of the largest slice, which is no smaller than that of the interceptors' own Service.
    pub(crate) fn most_in_a_slice(&self) -> usize {
        self.0.read().values().map(|addresses| addresses.len()).max().unwrap_or(0)
    }

    pub(crate) fn set(&self, slice: &ObjectKey, endpoints: Option<&Endpoints>) {
        let mut slices = self.0.write();
        match endpoints {
            Some(endpoints) => {
                slices.insert(slice.clone(), endpoints.pods.iter().map(|pod| pod.ip).collect())
            }
            None => slices.remove(slice),
        };
    }
}
