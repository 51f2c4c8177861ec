//! Tests of how registrations are parsed and found.

use serde_json::json;

use super::*;

fn add(directory: &mut Directory, namespace: &str, name: &str, spec: Value) -> Result<Registration, String> {
    let key = ObjectKey::new(namespace, name);
    let metadata = json!({"name": name, "namespace": (!namespace.is_empty()).then_some(namespace)});
    directory.apply(Change::Registration(
        key.clone(),
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap(),
    ));
    directory.get(&key).unwrap().registration.clone().map(|registration| (*registration).clone())
}

fn parse(namespace: &str, spec: Value) -> Result<Registration, String> {
    add(&mut Directory::new("keda", &[]), namespace, "queue", spec)
}

fn at(address: &str) -> Value {
    json!({"metadata": {"scalerAddress": address}})
}

#[test]
fn the_nearest_registration_wins_even_when_it_is_broken() {
    let mut directory = Directory::new("keda", &[]);
    let home = |directory: &Directory, namespace| {
        directory.resolve(namespace, "queue").map(|entry| entry.key.namespace.to_string())
    };
    directory.apply(Change::Namespace("shop".into(), Some([("tier".into(), "gold".into())].into())));
    directory.apply(Change::Namespace("blog".into(), Some(BTreeMap::new())));
    let selective =
        json!({"metadata": {"scalerAddress": "a:1"}, "namespaceSelector": {"matchLabels": {"tier": "gold"}}});
    add(&mut directory, "", "queue", selective).unwrap();
    assert_eq!(
        ["shop", "blog", "unknown"].map(|namespace| home(&directory, namespace)),
        [Some(String::new()), None, None]
    );
    add(&mut directory, "keda", "queue", at("a:1")).unwrap();
    add(&mut directory, "shop", "queue", at("no-port")).unwrap_err();
    assert_eq!(["shop", "blog"].map(|namespace| home(&directory, namespace).unwrap()), ["shop", "keda"]);
}

#[test]
fn a_short_address_is_at_home_and_only_an_admins_may_lead_elsewhere() {
    for (namespace, given, expected) in [
        ("shop", "queue:80", "queue.shop:80"),
        ("shop", "dns:///Queue.shop.svc.cluster.local:80", "queue.shop.svc.cluster.local:80"),
        ("", "queue:80", "queue.keda:80"),
        ("keda", "[::1]:80", "[::1]:80"),
        ("keda", "queue.example.com:443", "queue.example.com:443"),
    ] {
        assert_eq!(parse(namespace, at(given)).unwrap().address.to_string(), expected);
    }
    for given in
        ["queue.blog:80", "10.0.0.1:80", "queue.shop.example.com:80", "a/b:80", "queue", "queue:http", ":80"]
    {
        assert!(parse("shop", at(given)).unwrap_err().starts_with("spec.metadata.scalerAddress"), "{given}");
    }
}

#[test]
fn a_tenant_has_no_files_and_no_cluster_credentials() {
    for key in ["caCert", "tlsClientCert", "tlsClientKey", "tlsCertFile"] {
        let spec = json!({"metadata": {"scalerAddress": "a:1", key: "/mtls/tls.key"}});
        assert!(parse("shop", spec.clone()).unwrap_err().contains("files") && parse("keda", spec).is_ok());
    }
    let with =
        |reference: Value| json!({"metadata": {"scalerAddress": "a:1"}, "authenticationRef": reference});
    let cluster = with(json!({"name": "all", "kind": "ClusterTriggerAuthentication"}));
    assert!(parse("shop", cluster.clone()).is_err() && parse("", cluster).is_ok());
    assert_eq!(
        parse("shop", with(json!("mine"))).unwrap().authentication,
        Some(Authentication::Namespaced("mine".into()))
    );
    assert!(parse("shop", with(json!("../../blog/triggerauthentications/theirs"))).is_err());
}

#[test]
fn the_old_name_of_the_authority_works_with_a_warning() {
    let registration =
        parse("keda", json!({"metadata": {"scalerAddress": "a:1", "tlsCertFile": "/ca.pem"}})).unwrap();
    assert_eq!(
        (&registration.files, registration.warnings.len()),
        (&[Some("/ca.pem".into()), None, None], 1)
    );
}

#[test]
fn a_trigger_overrides_defaults_but_no_lock_and_no_connection_key() {
    let metadata =
        json!({"scalerAddress": "a:1", "unsafeSsl": false, "threshold": 20, "ratio": 0.5, "audit": true});
    let registration = parse("keda", json!({"metadata": metadata, "locked": ["audit"]})).unwrap();
    let trigger = [
        ("threshold", "5"),
        ("audit", "false"),
        ("auditFromEnv", "no"),
        ("scalerAddress", "b:2"),
        ("registration", "queue"),
    ];
    let sent = registration.metadata_for(trigger.map(|(key, value)| (key.into(), value.into())));
    assert_eq!(json!(sent), json!({"threshold": "5", "ratio": "0.5", "audit": "true"}));
}

#[test]
fn a_built_in_name_is_refused() {
    let mut directory = Directory::new("keda", &["brand-new".into()]);
    for name in ["activemq", "kafka", "temporal", "stan", "external-push", "keda-http", "brand-new"] {
        assert!(add(&mut directory, "keda", name, at("a:1")).unwrap_err().contains("built-in"), "{name}");
    }
    assert!(add(&mut directory, "keda", "kafka.example.com", at("a:1")).is_ok());
}

#[test]
fn slips_are_named_and_a_pasted_key_is_not_repeated() {
    let pasted = json!({"metadata": {"scalerAddress": "a:1", "tlsClientKey": "-----BEGIN KEY-----\nhush"}});
    let fault = parse("keda", pasted).unwrap_err();
    assert!(fault.contains("absolute path") && !fault.contains("hush"), "{fault}");
    let misspelt =
        json!({"metadata": {"scalerAddress": "a:1"}, "authenticationRef": {"name": "a", "knid": ""}});
    assert!(parse("keda", misspelt).unwrap_err().contains("authenticationRef.knid"));
    let unset = json!({"metadata": {"scalerAddress": "a:1", "region": "eu"}, "locked": ["regoin"]});
    assert!(parse("keda", unset).unwrap().warnings[0].contains("regoin"));
}
