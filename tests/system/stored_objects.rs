//! Objects that were written for the add-on. These tests need other projects' files, and are ignored without them.

use std::{fs, path::PathBuf};

use rouse_testkit::cluster::{ControlPlane, documents};

use crate::{
    operator::own_operator,
    support::*,
    watches::{our_crds, text},
};

fn documents_in(folder: &str) -> Result<Vec<(PathBuf, Value)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(test_data(folder)?)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "yaml") {
            found.extend(
                documents(&fs::read_to_string(&path)?)?.into_iter().map(|document| (path.clone(), document)),
            );
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}

/// Fails if `ours` lacks a field of `theirs`, or asks more of it.
fn assert_covers(ours: &Value, theirs: &Value, path: &str) {
    let constraints = [
        "type",
        "default",
        "required",
        "enum",
        "minimum",
        "maximum",
        "minLength",
        "maxLength",
        "minItems",
        "pattern",
    ];
    for keyword in constraints.into_iter().chain([
        "x-kubernetes-list-type",
        "x-kubernetes-list-map-keys",
        "additionalProperties",
    ]) {
        // We check a condition's fields less strictly, and leave `metadata` to the API server.
        let same_number = ours[keyword].is_number() && ours[keyword].as_f64() == theirs[keyword].as_f64();
        let may_be_looser = path.contains(".conditions[]") || keyword == "required" && !path.contains('.');
        // Here a route needs no `scalingMetric`.
        if (path, keyword) == ("InterceptorRoute.spec", "required") {
            assert_eq!(
                [&ours[keyword], &theirs[keyword]],
                [&json!(["target"]), &json!(["scalingMetric", "target"])]
            );
            continue;
        }
        assert!(
            ours[keyword] == theirs[keyword] || same_number || may_be_looser,
            "{path}: {keyword}: {} but {}",
            ours[keyword],
            theirs[keyword]
        );
    }
    let rules = |schema: &Value| schema["x-kubernetes-validations"].as_array().map(Vec::len);
    // The add-on's rule that a target names a port is in two parts here, because it does not hold with `attach`.
    let expected = if path == "InterceptorRoute.spec" { Some(1) } else { rules(theirs) };
    assert_eq!(rules(ours), expected, "{path}: validation rules");
    for (name, field) in theirs["properties"].as_object().into_iter().flatten() {
        if path.contains('.') || name == "spec" || name == "status" {
            assert_covers(&ours["properties"][name], field, &format!("{path}.{name}"));
        }
    }
    if theirs["items"].is_object() {
        assert_covers(&ours["items"], &theirs["items"], &format!("{path}[]"));
    }
}

#[tokio::test]
#[cfg_attr(not(test_data = "add-on"), ignore = "needs the add-on's CRDs; see CONTRIBUTING.md")]
async fn our_schemas_have_every_field_of_the_add_ons_with_the_same_constraints() -> Result<()> {
    let theirs = documents_in("add-on")?;
    let ours = our_crds().await?;
    assert_eq!(theirs.len(), 2);
    for ((_, theirs), ours) in theirs.iter().zip(&ours) {
        for field in ["/metadata/name", "/spec/names/kind", "/spec/scope", "/spec/versions/0/name"] {
            assert_eq!(ours.pointer(field), theirs.pointer(field), "{field}");
        }
        // Our columns come after the add-on's, so that a script that counts columns keeps working.
        let columns = |definition: &Value| {
            definition["spec"]["versions"][0]["additionalPrinterColumns"].as_array().cloned()
        };
        assert!(columns(ours).context("no columns")?.starts_with(&columns(theirs).context("no columns")?));
        let schema =
            |definition: &Value| definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone();
        assert_covers(
            &schema(ours),
            &schema(theirs),
            ours["spec"]["names"]["kind"].as_str().unwrap_or_default(),
        );
    }
    Ok(())
}

#[tokio::test]
#[cfg_attr(
    not(all(test_data = "add-on", test_data = "manifests")),
    ignore = "needs other projects' files; see CONTRIBUTING.md"
)]
async fn published_routes_survive_the_change_of_crds_and_are_served_edited_and_deleted() -> Result<()> {
    survive("migrated", documents_in("manifests")?, 15).await
}

/// This test needs only files that CI can fetch from their makers.
#[tokio::test]
#[cfg_attr(not(test_data = "add-on"), ignore = "needs the add-on's CRDs; see CONTRIBUTING.md")]
async fn a_route_of_either_kind_survives_the_change_of_crds() -> Result<()> {
    let rate = json!({"requestRate": {"targetValue": 5, "window": "2m", "granularity": "2s"}});
    let older = json!({"apiVersion": "http.keda.sh/v1alpha1", "kind": HSO, "spec": {
        "hosts": ["old.test"],
        "pathPrefixes": ["/api"],
        "scaleTargetRef": {"name": "old", "service": "old", "portName": "http"},
        "replicas": {"min": 0, "max": 3},
        "scaledownPeriod": 60,
        "scalingMetric": rate,
    }});
    let newer = json!({"apiVersion": "http.keda.sh/v1beta1", "kind": IR, "spec": {
        "target": {"service": "new", "port": 80},
        "rules": [{"hosts": ["*.new.test"], "paths": [{"value": "/api"}], "headers": [{"name": "x-canary"}]}],
        "timeouts": {"readiness": "20s"},
        "scalingMetric": rate,
    }});
    survive("either-kind", vec![("older".into(), older), ("newer".into(), newer)], 2).await
}

/// Stores the routes under the add-on's CRDs, which must take `at_least` of them, and then changes to ours.
async fn survive(namespace: &str, manifests: Vec<(PathBuf, Value)>, at_least: usize) -> Result<()> {
    let their_crds = documents_in("add-on")?;
    let control_plane = ControlPlane::start_spare(namespace).await?;
    let tenant = Tenant::on(control_plane.connect().await?, namespace).await?;
    let cluster = &tenant.cluster;
    cluster.install_crds(their_crds.into_iter().map(|(_, definition)| definition).collect()).await?;
    let mut stored = Vec::new();
    let mut refused = Vec::new();
    let routes = manifests
        .into_iter()
        .filter(|(_, object)| object["apiVersion"].as_str().is_some_and(|group| group.starts_with("http.")));
    for (index, (file, mut object)) in routes.enumerate() {
        let name = format!("{}-{index}", file.file_stem().unwrap_or_default().display());
        object["metadata"] =
            json!({"name": name, "namespace": namespace, "finalizers": ["httpscaledobject.http.keda.sh"]});
        // The object is created and not applied, so that retired fields are pruned as they were for its author.
        match cluster.create(&object).await {
            Ok(object) => stored.push(object),
            Err(_) => refused.push(object),
        }
    }
    assert!(stored.len() >= at_least, "only {} were stored", stored.len());

    cluster.install_crds(our_crds().await?).await?;
    // The API server accepts `tls`, which only our schema has, once that schema is in force.
    eventually("our schema", async || tenant.route("web", json!({"target": {"tls": false}})).await).await?;
    for object in
        refused.iter().filter(|object| object["spec"]["coldStart"]["maxPendingRequests"].is_number())
    {
        stored.push(cluster.create(object).await?);
    }
    let kubeconfig = text(&control_plane.kubeconfig());
    let proxy = Interceptor::start(&tenant, &[("KUBECONFIG", &kubeconfig)]).await?;
    let _operator = own_operator(&tenant, &[("KUBECONFIG", &kubeconfig)])?;
    for object in &stored {
        let [kind, name] =
            [&object["kind"], &object["metadata"]["name"]].map(|field| field.as_str().unwrap_or_default());
        proxy
            .counts(name)
            .await
            .with_context(|| format!("{name} is not served: {}", proxy.process.output()))?;
        condition(&tenant, kind, name, ["Ready", "False", "ServiceNotFound"]).await?;
        let edited = cluster.patch(object, json!({"metadata": {"labels": {"edited": "yes"}}})).await?;
        assert_eq!(edited["spec"], object["spec"], "{name}");
        cluster.patch(object, json!({"spec": {"timeouts": {"responseHeader": "7s"}}})).await?;
        tenant.delete(kind, name).await?;
        tenant.until_gone(kind, name).await?;
    }
    Ok(())
}
