use rouse_platform::settings::Value;
use serde_json::json;

use super::*;
use crate::{config::PortRange, fixtures::*, model::Event};

#[test]
fn ingress_services_and_records_concern_the_ports() {
    let cases = [
        (None, 1),
        (Some(written(&ingress_service("shop/front"))), 1),
        (Some(port_of("shop", 2000)), 1),
        (Some(deleted(&object("EndpointSlice", "shop/front-1", json!({})))), 1),
        (Some(written(&object("EndpointSlice", "shop/front-1", json!({})))), 0),
        (Some(written(&service("shop/web"))), 0),
    ];
    for (index, (event, count)) in cases.into_iter().enumerate() {
        assert_eq!(
            concerned(store_with(&[]), event, concerns),
            vec!["namespaceports"; count],
            "case {index}"
        );
    }
}

#[test]
fn the_record_is_written_only_if_it_differs_or_is_gone() {
    let front = || written(&ingress_service("shop/front"));
    let lost = Event::Record(None, "rouse-namespace-ports".into(), None);
    let cases = [
        (vec![], None),
        (vec![front()], Some(vec![2000])),
        (vec![front(), port_of("shop", 2002)], None),
        (vec![front(), port_of("shop", 2002), lost], Some(vec![2002])),
        (vec![front(), port_of("shop", 1500)], Some(vec![2000])),
        (vec![port_of("shop", 2002)], Some(vec![])),
    ];
    for (events, expected) in cases {
        let ports = plan(&store_of(installation(), events)).map(|writes| match &writes.records[..] {
            [(_, Record::Ports(ports))] => Vec::from_iter(ports.by_namespace.values().copied()),
            other => panic!("{other:?}"),
        });
        assert_eq!(ports, expected);
    }
}

#[test]
fn a_namespace_keeps_its_port_and_a_freed_one_is_given_last() {
    let mut ports = NamespacePorts::default();
    let mut give = |namespaces: &[&str]| {
        let mut store =
            store_with(&[object("Service", "rouse/other", json!({"spec": {"ports": [{"port": 2003}]}}))]);
        store.apply(record(Record::Ports(ports.clone())));
        for namespace in namespaces {
            store.apply(written(&ingress_service(&format!("{namespace}/front"))));
        }
        ports = assign(&store);
        Vec::from_iter(namespaces.iter().map(|&it| ports.by_namespace.get(it).copied()))
    };
    assert_eq!(give(&["a", "b"]), [Some(2000), Some(2004)]);
    assert_eq!(give(&["b"]), [Some(2004)]);
    assert_eq!(give(&["b", "c", "d", "e"]), [Some(2004), Some(2006), Some(2000), None]);
    assert!(PortRange::parse("2000-2007").is_ok());
    assert!(PortRange::parse("30000-40000").is_err());
}
