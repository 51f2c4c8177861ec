//! What any server that a test starts needs from the test cluster: an address, a port and a place for its logs.

use std::{
    env,
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
    sync::atomic::{AtomicU16, Ordering::Relaxed},
};

use anyhow::{Context, Result};

/// This is set to the log directory for the command that runs beside the cluster.
pub(crate) const LOGS_VARIABLE: &str = "ROUSE_TEST_CLUSTER_LOGS";

/// Returns where the running cluster keeps its logs. This fails outside a cluster.
pub fn logs() -> Result<PathBuf> {
    env::var_os(LOGS_VARIABLE)
        .map(PathBuf::from)
        .context("these tests need the test cluster; run them with scripts/test")
}

pub fn unused_ip() -> IpAddr {
    static NEXT: AtomicU16 = AtomicU16::new(1);
    let [high, low] = NEXT.fetch_add(1, Relaxed).to_be_bytes();
    Ipv4Addr::new(10, 245, high, low).into()
}

/// No other process can take the port, because the network is ours alone and the port is below the ephemeral range.
pub fn unused_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    NEXT.fetch_add(1, Relaxed)
}
