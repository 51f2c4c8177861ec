//! Where a tenant's ExternalName may not lead.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};

use crate::Ports;

/// Instance metadata over IPv6 is not link-local on these two clouds.
const METADATA_V6: [Ipv6Addr; 2] =
    [Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254), Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)];

pub(super) fn is_forbidden(address: SocketAddr, own_ports: &Ports) -> bool {
    let ip = address.ip().to_canonical();
    // Only our own addresses can be bound, and binding sends nothing.
    is_special(ip) || own_ports.contains(address.port()) && UdpSocket::bind((ip, 0)).is_ok()
}

fn is_special(ip: IpAddr) -> bool {
    let special = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast() || ip.octets()[0] == 0,
        IpAddr::V6(ip) => ip.is_unicast_link_local() || METADATA_V6.contains(&ip),
    };
    special || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_and_link_local_addresses_are_forbidden_in_any_spelling() {
        let ports = Ports { proxy: 1, proxy_tls: None, admin: 2 };
        let forbidden = |ip: &str| is_forbidden(SocketAddr::new(ip.parse().unwrap(), 80), &ports);
        for ip in
            ["127.0.0.2", "0.0.0.0", "169.254.1.1", "::1", "::", "fe80::1", "::ffff:127.0.0.1", "224.0.0.1"]
        {
            assert!(forbidden(ip), "{ip}");
        }
        for ip in ["10.0.0.1", "192.0.2.1", "2001:db8::1"] {
            assert!(!forbidden(ip), "{ip}");
        }
    }
}
