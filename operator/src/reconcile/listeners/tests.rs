use rouse_api::attach::{AttachedPort, Attachment, Protocol};

use super::*;
use crate::fixtures::*;

const PORT: AttachedPort = AttachedPort { port: 80, listener: 3000, protocol: Protocol::Tcp, metrics: false };

#[test]
fn a_ready_interceptor_is_asked_until_it_has_every_attached_port() {
    let id = listener_id(&key("shop/web"), &PORT);
    let open = |ids: &[u64]| Some(Listeners::Open(ids.iter().copied().collect()));
    // Each case says whether a Service is attached, whether the pod is ready, its last answer, and whether it is asked.
    let cases = [
        (true, true, None, true),
        (true, true, open(&[]), true),
        (true, true, open(&[id ^ 1]), true),
        (true, true, Some(Listeners::Unreachable), true),
        (true, true, open(&[id]), false),
        (true, false, None, false),
        (false, true, None, false),
    ];
    let address = SocketAddr::from(([127, 0, 0, 1], 8080));
    for (number, (is_attached, is_ready, answer, is_asked)) in cases.into_iter().enumerate() {
        let mut store = store_of(attaching(), [written(&admin_slice("admin", is_ready))]);
        let attachment = Attachment { route: "web".into(), ports: vec![PORT] };
        store.attachments.recorded.extend(is_attached.then(|| (key("shop/web"), attachment)));
        store.attachments.listeners.extend(answer.map(|answer| ((address.ip(), String::new()), answer)));
        let asked = plan(&store).map(|plan| Vec::from_iter(plan.to_ask.iter().map(|(_, address)| *address)));
        assert_eq!(asked, is_asked.then(|| vec![address]), "case {number}");
    }
}

#[test]
fn the_interceptors_and_the_records_concern_the_listeners() {
    let cases: [(_, &[&str]); 4] = [
        (None, &["listeners"]),
        (Some(written(&admin_slice("admin", true))), &["listeners"]),
        (Some(port_of("shop", 2000)), &["listeners"]),
        (Some(written(&service("shop/web"))), &[]),
    ];
    for (event, expected) in cases {
        assert_eq!(concerned(store_of(attaching(), []), event, concerns), expected);
    }
}
