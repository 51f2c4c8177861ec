//! The cluster's addresses.
//!
//! | Range | Holds |
//! |---|---|
//! | 10.244.0.0/16 | The node and its pods, on a bridge |
//! | 10.245.0.0/16, fd00:245::/64 | Servers inside a test's own process, since EndpointSlices refuse loopback |
//! | 10.96.0.0/16 | Services |

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::Path,
    sync::atomic::{AtomicU16, Ordering::Relaxed},
};

use anyhow::Result;

use crate::process::{Command, output_of};

pub const NODE_IP: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 1);
pub(super) const SERVICE_RANGE: &str = "10.96.0.0/16";
/// The Service `kubernetes` gets the first address of that range.
pub(super) const API_SERVICE_IP: &str = "10.96.0.1";
/// This name resolves to an address of the cluster's network that no Service or pod has.
pub const EXTERNAL_HOST: (&str, Ipv4Addr) = ("external.test", Ipv4Addr::new(10, 245, 255, 1));

/// IPv6 lets a socket bind only to an address that an interface has.
pub async fn unused_ipv6() -> Result<IpAddr> {
    static NEXT: AtomicU16 = AtomicU16::new(1);
    let address = Ipv6Addr::new(0xfd00, 0x245, 0, 0, 0, 0, 0, NEXT.fetch_add(1, Relaxed));
    ip(&format!("address add {address}/128 dev lo nodad")).await?;
    Ok(address.into())
}

async fn ip(arguments: &str) -> Result<()> {
    output_of(Command::new("ip").args(arguments.split(' '))).await.map(drop)
}

pub(super) async fn set_up(state: &Path) -> Result<()> {
    output_of(Command::new("mount").args(["-t", "tmpfs", "tmpfs", "/run"])).await?;
    fs::create_dir_all(state)?;
    let hosts = format!("127.0.0.1 localhost\n{} {}\n", EXTERNAL_HOST.1, EXTERNAL_HOST.0);
    // There is no DNS server. Asking loopback makes a name that is not in the file fail at once.
    for (name, content) in [("hosts", &*hosts), ("resolv.conf", "nameserver 127.0.0.1\n")] {
        fs::write(state.join(name), content)?;
        // A link into /run leads nowhere now, which has the same effect.
        if Path::new("/etc").join(name).exists() {
            output_of(
                Command::new("mount").arg("--bind").arg(state.join(name)).arg(Path::new("/etc").join(name)),
            )
            .await?;
        }
    }
    ip("link set lo up").await?;
    // A bridge without an address of its own takes that of a port, and changes it as pods come and go.
    ip("link add pods address 02:00:00:00:00:01 type bridge").await?;
    ip(&format!("address add {NODE_IP}/16 dev pods")).await?;
    ip("link set pods up").await?;
    ip("route add local 10.245.0.0/16 dev lo").await?;
    ip(&format!("route add local {SERVICE_RANGE} dev lo")).await
}

pub(super) async fn set_link(pod: Ipv4Addr, up: bool) -> Result<()> {
    // The link is cut on the bridge's side, so that the pod itself notices nothing.
    let number = pod.to_bits() as u16;
    ip(&format!("link set pod{number} {}", if up { "master pods" } else { "nomaster" })).await
}

/// One pod's network namespace.
pub(super) struct PodNetwork {
    pub(super) ip: Ipv4Addr,
    name: String,
}

impl PodNetwork {
    pub(super) async fn create() -> Result<Self> {
        static NEXT: AtomicU16 = AtomicU16::new(2);
        let number = NEXT.fetch_add(1, Relaxed);
        let [high, low] = number.to_be_bytes();
        let name = format!("pod{number}");
        let address = Ipv4Addr::new(10, 244, high, low);
        ip(&format!("netns add {name}")).await?;
        ip(&format!("link add {name} up master pods type veth peer name eth0 netns {name}")).await?;
        let network = Self { ip: address, name };
        let script = format!(
            "ip link set lo up; ip address add {address}/16 dev eth0; ip link set eth0 up; ip route add default via {NODE_IP}"
        );
        output_of(network.command().args(["sh", "-ec", &script])).await?;
        Ok(network)
    }

    /// Runs, inside the namespace, the command that the caller appends.
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/run/netns/{}", self.name));
        command
    }

    pub(super) async fn remove(self) -> Result<()> {
        ip(&format!("link delete {}", self.name)).await?;
        ip(&format!("netns delete {}", self.name)).await
    }
}
