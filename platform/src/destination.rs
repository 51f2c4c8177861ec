//! Kinds of address, for deciding where a name that a tenant chose may lead.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use rouse_api::is_dns_name;

use crate::settings::Value;

/// AWS, Google, Azure and Alibaba serve instance metadata or a node agent at these addresses, which are not link-local.
const METADATA: [IpAddr; 4] = [
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
];

/// One entry of an admin's list of allowed destinations.
#[derive(Clone, Debug)]
pub enum Destination {
    Host(String),
    /// A wildcard's suffix, with its leading dot.
    Suffix(String),
    Range(IpNet),
}

impl Destination {
    pub fn names(&self, host: &str) -> bool {
        let host = host.trim_end_matches('.').to_lowercase();
        match self {
            Self::Host(name) => *name == host,
            Self::Suffix(suffix) => host.ends_with(suffix),
            Self::Range(_) => false,
        }
    }

    pub fn contains(&self, ip: IpAddr) -> bool {
        matches!(self, Self::Range(range) if range.contains(&ip))
    }
}

impl Value for Destination {
    fn parse(text: &str) -> Result<Self, String> {
        let name = text.to_lowercase();
        match IpNet::parse(text) {
            Ok(range) => Ok(Self::Range(range)),
            Err(_) if name.strip_prefix("*.").is_some_and(is_dns_name) => Ok(Self::Suffix(name[1..].into())),
            Err(_) if is_dns_name(&name) => Ok(Self::Host(name)),
            Err(_) => Err(format!("{text:?} is not a host name, *.suffix or a CIDR range")),
        }
    }
}

/// Returns whether the address is this machine's, its link's or a cloud's metadata service's, and so never an app's.
pub fn is_special(ip: IpAddr) -> bool {
    let ip = untranslated(ip);
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast() || ip.octets()[0] == 0,
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    is_link_local || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast() || METADATA.contains(&ip)
}

/// Returns whether the address is routed on the internet. A cluster's own ranges can be any of the other addresses.
pub fn is_public(ip: IpAddr) -> bool {
    let is_global = match untranslated(ip) {
        IpAddr::V4(ip) => {
            let is_reserved = matches!(
                ip.octets(),
                [100, 64..128, ..] | [192, 0, 0, _] | [198, 18..20, ..] | [240..=255, ..]
            );
            !is_reserved && !ip.is_private() && !ip.is_documentation()
        }
        IpAddr::V6(ip) => {
            matches!(ip.segments(), [0x2000..0x4000, ..]) && ip.segments()[..2] != [0x2001, 0xdb8]
        }
    };
    is_global && !is_special(ip)
}

/// Returns the IPv4 address that a mapped address, or one of NAT64's well-known prefix, stands for.
fn untranslated(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V6(ip) if ip.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(ip.to_bits() as u32).into()
        }
        _ => ip.to_canonical(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_special_private_or_public_in_any_spelling() {
        let kinds = [
            (
                "127.0.0.2 0.0.0.0 169.254.1.1 ::1 :: fe80::1 ::ffff:127.0.0.1 224.0.0.1 64:ff9b::a9fe:101",
                [true, false],
            ),
            (
                "10.0.0.1 172.31.0.1 100.64.0.1 198.19.0.1 240.0.0.1 fd00::1 ::ffff:10.0.0.1 64:ff9b::a00:1",
                [false, false],
            ),
            ("100.128.0.1 172.32.0.1 2600::1 64:ff9b::6480:1", [false, true]),
        ];
        for (addresses, expected) in kinds {
            for ip in addresses.split(' ').map(|text| text.parse().unwrap()) {
                assert_eq!([is_special(ip), is_public(ip)], expected, "{ip}");
            }
        }
    }
}
