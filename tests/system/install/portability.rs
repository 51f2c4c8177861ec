//! What the chart has to do to suit older values, parent charts and other platforms.

use std::fs;

use rouse_testkit::cluster::{documents, in_checkout};

use super::rendering::{find, items, render};
use crate::support::*;

fn pod<'a>(objects: &'a [Value], suffix: &str) -> &'a Value {
    &find(objects, "Deployment", suffix)["spec"]["template"]["spec"]
}

#[tokio::test]
async fn the_relay_and_the_metrics_api_are_placed_as_the_scaler_is_unless_they_say_otherwise() -> Result<()> {
    let placement = json!({
        "nodeSelector": {"pool": "system", "kubernetes.io/os": "linux"},
        "tolerations": [{"key": "system", "operator": "Exists"}],
        "imagePullSecrets": [{"name": "registry"}],
        "priorityClassName": "high",
    });
    let metrics_api = json!({"triggers": {"enabled": true}, "priorityClassName": "low"});
    let objects = render(json!({"scaler": placement, "metricsApi": metrics_api})).await?;
    for (field, value) in placement.as_object().into_iter().flatten() {
        assert_eq!(pod(&objects, "relay")[field], *value, "{field}");
    }
    assert_eq!(pod(&objects, "metrics-api")["tolerations"], placement["tolerations"]);
    assert_eq!(pod(&objects, "metrics-api")["priorityClassName"], "low");
    assert_eq!(pod(&objects, "interceptor")["tolerations"], Value::Null);
    Ok(())
}

#[tokio::test]
async fn pods_keep_to_the_published_architectures_unless_the_values_choose() -> Result<()> {
    let apart = json!({"preferredDuringSchedulingIgnoredDuringExecution": []});
    let own = json!({"nodeAffinity": apart});
    let objects = render(json!({
        "interceptor": {"affinity": {"podAntiAffinity": apart}},
        "scaler": {"nodeSelector": {"kubernetes.io/arch": "s390x"}},
        "operator": {"affinity": own},
    }))
    .await?;
    let affinity = &pod(&objects, "interceptor")["affinity"];
    assert!(affinity["nodeAffinity"].to_string().contains(r#"["amd64","arm64"]"#), "{affinity}");
    assert_eq!(affinity["podAntiAffinity"], apart);
    assert_eq!(pod(&objects, "external-scaler")["affinity"], Value::Null);
    assert_eq!(pod(&objects, "controller-manager")["affinity"], own);
    Ok(())
}

#[tokio::test]
async fn values_for_the_add_ons_old_sidecar_change_nothing() -> Result<()> {
    let old = json!({
        "images": {"kubeRbacProxy": {"name": "mirror.test/kube-rbac-proxy", "tag": "v0.13.0"}},
        "operator": {"kubeRbacProxy": {"resources": {"limits": {"cpu": "300m"}}}},
        "logging": {"operator": {"kubeRbacProxy": {"level": 10}}},
    });
    assert!(render(old).await? == render(json!({})).await?);
    Ok(())
}

#[tokio::test]
async fn a_parent_chart_can_turn_it_on_and_off() -> Result<()> {
    let parent = tempfile::tempdir()?;
    let dependency = json!({"name": "rouse", "version": "*", "condition": "rouse.enabled"});
    let chart =
        json!({"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [dependency]});
    fs::write(parent.path().join("Chart.yaml"), chart.to_string())?;
    let subcharts = parent.path().join("charts");
    output_of(Command::new(in_checkout("scripts/package-chart")).arg("rouse").arg(subcharts)).await?;
    for enabled in [true, false] {
        let mut helm = Command::new("helm");
        helm.arg("template").arg(parent.path()).arg(format!("--set=rouse.enabled={enabled}"));
        assert_eq!(documents(&output_of(&mut helm).await?)?.is_empty(), !enabled);
    }
    Ok(())
}

#[tokio::test]
async fn a_kubernetes_without_match_conditions_is_refused() -> Result<()> {
    for (version, is_supported) in [("1.27.9", false), ("1.28.0-eks-1", true)] {
        let mut helm = Command::new("helm");
        helm.args(["template", "--kube-version", version]).arg(in_checkout("helm/rouse"));
        assert_eq!(output_of(&mut helm).await.is_ok(), is_supported, "{version}");
    }
    Ok(())
}

#[tokio::test]
async fn an_installer_without_cluster_wide_rights_can_render_an_install_for_one_tenant() -> Result<()> {
    let admin = Tenant::new("modest-installer").await?;
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": "modest"}],
    });
    admin.apply("RoleBinding", "modest", binding).await?;
    let values = "--set=fullnameOverride=blog,watchNamespace=modest-installer,crds.install=false";
    eventually("the rendering", async || {
        let mut helm = Command::new("helm");
        helm.args([
            "template",
            "--dry-run=server",
            "--kube-as-user=modest",
            "--namespace=modest-installer",
            values,
        ]);
        output_of(helm.arg(in_checkout("helm/rouse"))).await
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn the_operator_may_write_pods_addresses_on_openshift() -> Result<()> {
    let objects = render(json!({})).await?;
    let mut rules = items(&find(&objects, "ClusterRole", "controller-manager-ingress")["rules"]);
    assert!(
        rules.any(|rule| rule["resources"][0] == "endpointslices/restricted" && rule["verbs"][0] == "create")
    );
    Ok(())
}

#[tokio::test]
async fn the_operators_metrics_are_read_under_either_role_and_by_a_token_from_a_secret() -> Result<()> {
    let objects = render(json!({"serviceMonitor": {"enabled": true}})).await?;
    let reader = &find(&objects, "ClusterRole", "metrics-reader")["rules"];
    assert!(
        objects
            .iter()
            .any(|role| role["metadata"]["name"] == "web-metrics-reader" && role["rules"] == *reader)
    );

    let endpoint = &find(&objects, "ServiceMonitor", "controller-manager")["spec"]["endpoints"][0];
    assert_eq!(endpoint["bearerTokenFile"], Value::Null);
    let token = &find(&objects, "Secret", "controller-manager-scraper")["metadata"];
    assert_eq!(endpoint["authorization"]["credentials"], json!({"name": token["name"], "key": "token"}));
    let binding = find(&objects, "ClusterRoleBinding", "controller-manager-scraper");
    assert_eq!(binding["subjects"][0]["name"], token["annotations"]["kubernetes.io/service-account.name"]);
    assert_eq!(binding["roleRef"]["name"], "web-metrics-reader");
    Ok(())
}

#[tokio::test]
async fn the_interceptors_scaled_object_has_no_polling_interval_for_keda_to_warn_of() -> Result<()> {
    let objects = render(json!({"interceptor": {"scaledObject": {"pollingInterval": 5}}})).await?;
    assert_eq!(find(&objects, "ScaledObject", "interceptor")["spec"]["pollingInterval"], Value::Null);
    Ok(())
}
