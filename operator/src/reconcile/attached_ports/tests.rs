use rouse_api::attach::Protocol;
use rouse_platform::cluster::status::Verdict;
use tokio::time::Instant;

use super::*;
use crate::{
    fixtures::*,
    model::{AttachEvent, Event, Stage},
};

fn want(store: &mut Store, service: &str, ports: &[u16]) {
    let ports =
        ports.iter().map(|&port| AttachedPort { port, listener: 0, protocol: Protocol::Tcp, metrics: false });
    let progress = Progress {
        route: key(service).name,
        verdict: Verdict::yes("Reconciled", ""),
        ports: ports.collect(),
        sleep_group: Vec::new(),
        awaits_callers: false,
        is_refused: false,
        stage: Stage::Wanted,
        since: Instant::now(),
    };
    store.apply(Event::Attach(AttachEvent::Progress(key(service), Some(progress.into()))));
    for (_, written) in plan(store).map(|writes| writes.records).unwrap_or_default() {
        store.apply(record(written));
    }
    assert!(plan(store).is_none());
}

fn listeners(store: &Store, service: &str) -> Vec<u16> {
    store
        .attachments
        .recorded
        .get(&key(service))
        .into_iter()
        .flat_map(|it| &it.ports)
        .map(|port| port.listener)
        .collect()
}

#[test]
fn a_port_keeps_its_listener_and_a_freed_one_is_given_last() {
    let mut store = store_of(attaching(), []);
    want(&mut store, "shop/web", &[80, 81]);
    want(&mut store, "shop/web", &[82, 81]);
    assert_eq!(listeners(&store, "shop/web"), [3002, 3001]);
    want(&mut store, "shop/web", &[]);
    want(&mut store, "blog/web", &[80]);
    assert_eq!((listeners(&store, "shop/web"), listeners(&store, "blog/web")), (vec![], vec![3003]));
}

#[test]
fn a_namespace_leaves_as_many_ports_as_it_takes() {
    let mut store = store_of(attaching(), []);
    assert_eq!(store.attachments.room_for("shop", 8), 4);
    want(&mut store, "shop/web", &[1, 2, 3, 4, 5, 6]);
    assert_eq!((listeners(&store, "shop/web").len(), store.attachments.room_for("blog", 8)), (4, 2));
    want(&mut store, "blog/web", &[1, 2, 3]);
    assert_eq!(listeners(&store, "blog/web").len(), 2);
}

#[test]
fn a_new_leader_takes_no_port_from_a_service_that_it_has_yet_to_reconcile() {
    let mut store = store_of(attaching(), []);
    want(&mut store, "shop/web", &[80]);
    store.attachments.progress.clear();
    want(&mut store, "shop/api", &[80]);
    assert_eq!([listeners(&store, "shop/web"), listeners(&store, "shop/api")], [[3000], [3001]]);
}
