//! The operator is killed before each step of attaching and of detaching, while requests are counted.
//!
//! An admission policy refuses the operator's next write, so that each kill comes at a known point.

use std::fs;

use rouse_testkit::cluster::{faults::signal_pod, logs};

use super::*;

const MARK: &str =
    "has(object.metadata.annotations) && 'http.keda.sh/attached' in object.metadata.annotations";

/// Each step is an operation, a resource and a further condition, in the order in which the operator takes them.
fn steps() -> [(&'static str, &'static str, String); 12] {
    let record = "request.name.endsWith('-attached.shop')";
    [
        ("CREATE", "services", "request.name == 'web-rouse'".into()),
        ("CREATE", "interceptorroutes", "true".into()),
        ("CREATE", "configmaps", record.into()),
        ("CREATE", "networkpolicies", "true".into()),
        ("CREATE", "endpointslices", "true".into()),
        ("UPDATE", "services", format!("request.name == 'web' && {MARK}")),
        ("CREATE", "scaledobjects", "true".into()),
        ("DELETE", "scaledobjects", "true".into()),
        ("UPDATE", "services", format!("request.name == 'web' && !({MARK})")),
        ("UPDATE", "endpointslices", "object.endpoints.all(it, it.conditions.terminating)".into()),
        ("DELETE", "endpointslices", "true".into()),
        ("DELETE", "services", "true".into()),
    ]
}
const FIRST_STEP_BACK: usize = 7;

async fn refuse_steps(admin: &Tenant) -> Result<()> {
    let validations = steps().into_iter().enumerate().map(|(index, (operation, resource, condition))| {
        let is_step = format!("request.operation == '{operation}' && request.resource.resource == '{resource}' && {condition}");
        json!({"expression": format!("int(params.data.allowed) > {index} || !({is_step})"), "message": format!("stopped before step {index}.")})
    });
    let user = format!("request.userInfo.username == 'system:serviceaccount:rouse:{PREFIX}'");
    let resources = Vec::from_iter(steps().map(|(_, resource, _)| resource));
    let policy = json!({
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConstraints": {"resourceRules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": resources}]},
        "matchConditions": [{"name": "by-the-operator", "expression": user}],
        "validations": Vec::from_iter(validations),
    });
    let parameter = json!({"name": "steps", "namespace": "rouse", "parameterNotFoundAction": "Deny"});
    let binding = json!({"policyName": "steps", "paramRef": parameter, "validationActions": ["Deny"]});
    allow(admin, 0).await?;
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        let object = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "steps"}, "spec": spec});
        admin.cluster.apply(&object).await?;
    }
    let impersonated = format!("--as=system:serviceaccount:rouse:{PREFIX}");
    eventually("the policy to be in force", async || {
        let trial = admin
            .kubectl(&[
                "create",
                "service",
                "clusterip",
                "web-rouse",
                "--tcp=80",
                "--dry-run=server",
                &impersonated,
            ])
            .await;
        ensure!(format!("{trial:?}").contains("stopped before step 0."), "{trial:?}");
        Ok(())
    })
    .await
}

async fn allow(admin: &Tenant, steps: usize) -> Result<()> {
    admin.apply("ConfigMap", "steps", json!({"data": {"allowed": steps.to_string()}})).await.map(drop)
}

#[tokio::test]
async fn an_operator_that_is_killed_before_any_step_finishes_it_and_no_request_fails() -> Result<()> {
    in_own_cluster(async || {
        let lease = json!({
            "KEDA_HTTP_OPERATOR_LEADER_ELECTION_LEASE_DURATION": "3s",
            "KEDA_HTTP_OPERATOR_LEADER_ELECTION_RENEW_DEADLINE": "2s",
            "KEDA_HTTP_OPERATOR_LEADER_ELECTION_RETRY_PERIOD": "300ms",
        });
        let admin =
            Release::install("rouse", "rouse", json!({"operator": {"extraEnvs": lease}})).await?.admin;
        let tenant = Tenant::new("shop").await?;
        let web = tenant.running_app("web", 1).await?;
        let before = tenant.as_written("web").await?;
        refuse_steps(&admin).await?;

        let load = Load::start(web, "web").await?;
        tenant.label("web", Some("true")).await?;
        for step in 0..steps().len() {
            if step == FIRST_STEP_BACK {
                condition(&tenant, IR, "web", ATTACHED).await?;
                condition(&tenant, IR, "web", SCALABLE).await?;
                tenant.label("web", None).await?;
            }
            let awaited = format!("the operator to reach step {step}");
            eventually(&awaited, async || {
                let pod = admin
                    .items("api/v1", "pods?labelSelector=app.kubernetes.io/component%3Doperator")
                    .await?
                    .remove(0);
                let log = fs::read_to_string(
                    logs()?.join(format!("pod.rouse.{}.log", string(&pod["metadata"]["name"]))),
                )?;
                ensure!(
                    log.contains(&format!("stopped before step {step}.")),
                    "its log ends {:?}",
                    log.lines().last()
                );
                ensure!(
                    pod["status"]["containerStatuses"][0]["containerID"].is_string(),
                    "its status has no process yet"
                );
                // The status may still name the process that was killed last, which fails here and is tried again.
                signal_pod(&pod, Signal::KILL).await
            })
            .await?;
            allow(&admin, step + 1).await?;
        }
        tenant.until_nothing_is_left().await?;
        println!("{} requests, all answered", load.finish().await?);
        assert_eq!(tenant.as_written("web").await?, before);
        tenant.until_rolled_out("web", 1).await
    })
    .await
}
