use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::*;
use crate::{
    config::{Certificates, Installation},
    fixtures::*,
    model::{Event, ReloadStep, SpareField, webhook_certificates::SecretData},
    store::watches::scaled_object_event,
};

fn issuing() -> Installation {
    let certificates = Certificates {
        authority: "authority".into(),
        holders: vec![key("keda/client")],
        api_services: vec!["metrics".into()],
        authentication: Some("mtls".into()),
    };
    Installation { certificates: Some(certificates), ..installation() }
}

fn secret(path: &str, data: Option<&SecretData>) -> Option<Box<Secret>> {
    let annotations = json!({"http.keda.sh/dns-names": "keda.test"});
    decode(&object("Secret", path, json!({"metadata": {"annotations": annotations}, "data": data})))
}

fn waiting_scaled_object(fields: Value) -> Event {
    let spec = json!({"spec": {"triggers": [{"type": "external", "authenticationRef": {"name": "mtls"}}]}});
    scaled_object_event(
        &issuing(),
        key("shop/web"),
        Some(decode(&scaled_object("shop/web", merged(spec, fields)))),
    )
}

fn issued() -> Event {
    Event::CertificatesIssued("digest".into())
}

#[test]
fn a_scaled_object_concerns_it_only_while_a_reload_is_due() {
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    let waiting = || waiting_scaled_object(json!({}));
    let cases: [(_, _, &[&str]); 6] = [
        (vec![], None, &["certificate"]),
        (vec![], Some(Event::AuthoritySecret(None)), &["certificate"]),
        (vec![], Some(waiting()), &[]),
        (vec![waiting()], Some(issued()), &["certificate", "certificate shop/web"]),
        (vec![waiting(), issued()], Some(waiting()), &["certificate shop/web"]),
        (vec![waiting(), issued()], Some(waiting_scaled_object(ready)), &["certificate"]),
    ];
    for (before, event, expected) in cases {
        assert_eq!(concerned(store_of(issuing(), before), event, concerns), expected);
    }
}

#[test]
fn the_secrets_go_from_empty_to_read_by_keda_and_then_need_no_write_until_renewal() {
    let now = SystemTime::now();
    let mut store = store_of(issuing(), [waiting_scaled_object(json!({}))]);
    let apply = |store: &mut Store, event| drop(store.apply(event));
    let step = |store: &Store| plan(store, now).unwrap().step;
    let reload = |store: &Store| reload::plan(store, &key("shop/web")).map(|plan| plan.reload.step);
    assert!(plan(&store, now).is_none());

    apply(&mut store, Event::AuthoritySecret(secret("rouse/authority", None)));
    apply(&mut store, Event::CertificateSecret(key("keda/client"), secret("keda/client", None)));
    apply(&mut store, Event::ApiService(key("/metrics"), Some(Box::default())));
    assert!(matches!(step(&store), Some(Step::CreateAuthority(_))));

    apply(
        &mut store,
        Event::AuthoritySecret(secret("rouse/authority", Some(&Authority::generate().unwrap()))),
    );
    let Some(Step::Issue { authority, holders, .. }) = step(&store) else { panic!("nothing is issued") };
    assert_eq!(holders.len(), 1);

    let data = authority.issue(&["keda.test".into()], now).unwrap();
    apply(&mut store, Event::CertificateSecret(key("keda/client"), secret("keda/client", Some(&data))));
    assert_eq!(plan(&store, now).unwrap().api_services, [(key("/metrics"), authority.certificate.clone())]);
    let Some(Step::BeginReloads(digest)) = step(&store) else { panic!("no reloads begin") };
    assert_eq!(reload(&store), None);

    apply(&mut store, Event::CertificatesIssued(digest));
    assert!(step(&store).is_none());
    assert_eq!(reload(&store), Some(ReloadStep::Set(SpareField::InitialCooldownPeriod)));

    apply(&mut store, Event::Reloaded(key("shop/web")));
    let Some(Step::FinishReloads(marked)) = step(&store) else { panic!("the reloads do not finish") };
    apply(&mut store, Event::AuthoritySecret(Some(marked)));
    assert!(step(&store).is_none() && reload(&store).is_none());

    let much_later = now + Duration::from_secs(3_400 * 86_400);
    assert!(matches!(plan(&store, much_later).unwrap().step, Some(Step::Issue { .. })));
}
