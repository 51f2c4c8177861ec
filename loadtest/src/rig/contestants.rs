//! The proxies that a benchmark compares.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use rouse_testkit::{
    cluster::unused_port,
    process::{Process, built},
};

use super::{Namespace, Proxy, Rig};
use crate::report::{Figure, ROUSE};

const BASELINE: &str = "Baseline";
const MAX_RATIO_TO_BASELINE: f64 = 1.02;

pub(crate) struct Contestants {
    /// Rouse comes first.
    pub(crate) proxies: Vec<Proxy>,
    _scalers: Vec<Process>,
}

impl Rig {
    /// Each build of Rouse gets a scaler, because reporting demand is part of an interceptor's work.
    pub(crate) async fn start_contestants(&self, namespace: &Namespace) -> Result<Contestants> {
        let baseline = self.baseline.clone().map(|binary| (BASELINE, binary));
        let mut proxies = Vec::new();
        let mut scalers = Vec::new();
        for (name, binary) in [(ROUSE, built("rouse")?)].into_iter().chain(baseline) {
            let interceptor = self.start_build(name, binary, namespace, None).await?;
            scalers.push(self.start_scaler(namespace, &interceptor).await?.0);
            proxies.push(interceptor.proxy);
        }
        if self.baseline.is_none() {
            proxies.extend(self.start_peers(namespace).await?);
        }
        Ok(Contestants { proxies, _scalers: scalers })
    }

    /// Starts Rouse and HAProxy, each relaying TCP to the backend. The record stands in for an operator.
    pub(crate) async fn start_relays(&self, namespace: &Namespace) -> Result<Contestants> {
        // On any other local address, the client would have the relay's own, and be refused as a loop.
        let relay = SocketAddr::from((Ipv4Addr::LOCALHOST, unused_port()));
        namespace.attach("warm", relay.port()).await?;
        let interceptor = self.start_interceptor(namespace, None).await?;
        let scaler = self.start_scaler(namespace, &interceptor).await?.0;
        let rouse = Proxy { plain: relay, ..interceptor.proxy }.until_serving().await?;
        Ok(Contestants {
            proxies: [rouse].into_iter().chain(self.tcp_haproxy().await?).collect(),
            _scalers: vec![scaler],
        })
    }

    pub(crate) fn has_baseline(&self) -> bool {
        self.baseline.is_some()
    }

    /// Gives a figure its target, which is against the baseline in a run that has one.
    pub(crate) fn with_target(&self, figure: Figure, limit: f64, rivals: &[&str]) -> Figure {
        match self.baseline {
            Some(_) => figure.within(MAX_RATIO_TO_BASELINE, &[BASELINE]),
            None => figure.within(limit, rivals),
        }
    }
}
