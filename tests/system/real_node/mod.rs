//! Tests on a real kubelet, behind kube-proxy and Traefik, with real KEDA. `scripts/test-node` runs them.
//!
//! The tests in `side_by_side` share one release and run at once. The others change the release.

mod app;
mod chart;
mod client;
mod one_by_one;
mod preview;
mod side_by_side;
mod walk_through;

use std::{env, path::PathBuf};

use crate::support::*;

/// The release is in this namespace, and the name of every other namespace of these tests starts with it.
const ADMIN_NAMESPACE: &str = "rouse-test";

fn variable(name: &str) -> Result<String> {
    env::var(name).with_context(|| format!("{name} is not set; run these tests with scripts/test-node"))
}

fn image(name: &str) -> String {
    env::var("ROUSE_IMAGE_PREFIX").unwrap_or_default() + name
}

/// Creates a namespace that enforces the `restricted` level, with the label by which the script cleans up.
async fn namespace(name: &str) -> Result<Tenant> {
    let cluster = Cluster::connect(&PathBuf::from(variable("ROUSE_TEST_KUBECONFIG")?)).await?;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted", "http.keda.sh/test": "true"});
    cluster
        .apply(
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}),
        )
        .await?;
    let tenant = Tenant { cluster, namespace: name.into() };
    eventually("the default account", async || tenant.get("ServiceAccount", "default").await).await?;
    Ok(tenant)
}

/// Returns the spec of a pod that runs the test kit with these arguments, and meets the `restricted` level.
fn pod_spec(arguments: &[&str], container: Value) -> Value {
    let base = json!({
        "name": "app",
        "image": image("rouse-testkit:test"),
        "args": arguments,
        "env": [{"name": "APP_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    json!({
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [merged(base, container)],
    })
}
