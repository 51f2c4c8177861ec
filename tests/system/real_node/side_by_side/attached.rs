//! Attached Services behind kube-proxy and Traefik, with real databases and their real clients.

use std::{cell::Cell, collections::BTreeMap, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use crate::{
    attach::{ATTACHED, KEY, tools},
    real_node::{chart::Chart, image, pod_spec, preview::Preview},
    support::*,
};

const ROUNDS: usize = 20;
const PSQL: &str = "psql --host=postgres --username=rouse --dbname=postgres --no-align --tuples-only";
const QUERY: &str = "select word from words";

/// Returns a container of the image that has PostgreSQL, Redis and the test kit.
fn shell(script: &str) -> Value {
    json!({"image": image("rouse-databases:test"), "command": ["sh", "-ec", script], "args": null})
}

async fn start_postgres(preview: &Preview) -> Result<()> {
    let tenant = &preview.tenant;
    let volume = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": tenant.namespace});
    let source = json!({"capacity": {"storage": "1Gi"}, "hostPath": {"path": variable_or("ROUSE_TEST_VOLUME", "/tmp")}});
    let metadata = json!({"name": tenant.namespace, "labels": {"http.keda.sh/test": "true"}});
    let spec = merged(volume.clone(), source);
    tenant
        .cluster
        .apply(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}))
        .await?;
    let claim = merged(volume, json!({"resources": {"requests": {"storage": "1Gi"}}}));
    let claim = tenant.apply("PersistentVolumeClaim", "data", json!({ "spec": claim })).await?;
    let script = format!(
        "export PGDATA=/data/{}
         if [ ! -d $PGDATA ]; then initdb --no-sync --auth=trust; echo 'host all all all trust' >>$PGDATA/pg_hba.conf; fi
         exec postgres -h 0.0.0.0 -k ''",
        string(&claim["metadata"]["uid"])
    );
    let container = merged(shell(&script), json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}));
    let volumes = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    let port = json!({"name": "postgres", "port": 5432, "targetPort": 5432});
    preview.workload("StatefulSet", "postgres", port, merged(pod_spec(&[], container), volumes)).await
}

/// A script in the pod `tools` that answers each query which it reads.
struct SqlClient {
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl SqlClient {
    async fn start(tenant: &Tenant, script: &str) -> Result<Self> {
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["exec", "--stdin", "-n", &tenant.namespace, "tools", "--", "sh", "-ec", script]);
        let mut process = kubectl.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let answers = BufReader::new(process.stdout.take().context("no output")?).lines();
        let mut client = Self { process, answers };
        client.ask().await?;
        Ok(client)
    }

    async fn ask(&mut self) -> Result<()> {
        self.process.stdin.as_mut().context("no input")?.write_all(format!("{QUERY};\n").as_bytes()).await?;
        let answer = soon("a row", self.answers.next_line()).await??;
        ensure!(answer.as_deref() == Some("kept"), "the query gave {answer:?}");
        Ok(())
    }

    async fn finish(mut self) -> Result<()> {
        drop(self.process.stdin.take());
        ensure!(soon("psql to end", self.process.wait()).await??.success(), "psql failed");
        Ok(())
    }
}

/// Labels the namespace while requests flow, and queries on new connections and on one that was opened before.
async fn label_under_load(preview: &Preview, services: &[&str]) -> Result<()> {
    let tenant = &preview.tenant;
    let loads = preview.loads().await?;
    let mut kept = SqlClient::start(tenant, &format!("exec {PSQL} --set=ON_ERROR_STOP=1")).await?;
    let reconnecting = format!("while read -r query; do {PSQL} --command \"$query\"; done");
    let mut fresh = SqlClient::start(tenant, &reconnecting).await?;
    let is_attached = Cell::new(false);
    let label = async {
        tenant.let_sleep().await?;
        for name in services {
            condition(tenant, IR, name, ATTACHED).await?;
        }
        is_attached.set(true);
        anyhow::Ok(())
    };
    let query = async {
        let mut before = 0;
        let mut after = 0;
        while after < ROUNDS {
            tokio::try_join!(kept.ask(), fresh.ask())?;
            *if is_attached.get() { &mut after } else { &mut before } += 1;
        }
        Ok(2 * (before + after))
    };
    let ((), queries) = tokio::try_join!(label, query)?;
    println!("postgres: {queries} queries, all answered");
    tokio::try_join!(kept.finish(), fresh.finish())?;
    for load in loads {
        load.finish().await?;
    }
    Ok(())
}

fn variable_or(name: &str, default: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| default.into())
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn a_namespace_with_postgresql_sleeps_whole_and_answers_with_a_row_from_before() -> Result<()> {
    Chart::shared().await?;
    let preview = Preview::with_web("preview").await?;
    let tenant = &preview.tenant;
    let query = format!("{PSQL} --command '{QUERY}'");
    let api = merged(
        shell("exec rouse-testkit app"),
        json!({"env": [{"name": "APP_NAME", "value": "api"}, {"name": "APP_COMMAND", "value": query}]}),
    );
    let redis = pod_spec(&[], shell("exec redis-server --protected-mode no --save ''"));
    tenant.apply("Pod", "tools", json!({"spec": pod_spec(&[], shell("exec rouse-testkit idle"))})).await?;
    tokio::try_join!(
        start_postgres(&preview),
        preview.app("api", api),
        preview.workload("Deployment", "redis", json!({"port": 6379, "targetPort": 6379}), redis),
        tenant.until("Pod", "tools", "/status/phase", json!("Running")),
    )?;
    let run = async |script: &str| {
        output_of(Command::new("kubectl").args([
            "exec",
            "-n",
            &tenant.namespace,
            "tools",
            "--",
            "sh",
            "-c",
            script,
        ]))
        .await
    };
    eventually("the row", async || {
        run(&format!("{PSQL} --command \"create table words as select 'kept' as word\"")).await
    })
    .await?;

    label_under_load(&preview, &["web", "api", "postgres", "redis"]).await?;
    let until_all_sleep = async || {
        for (kind, name) in [
            ("Deployment", "web"),
            ("Deployment", "api"),
            ("StatefulSet", "postgres"),
            ("Deployment", "redis"),
        ] {
            tenant.until_asleep(kind, name).await?;
        }
        anyhow::Ok(())
    };
    until_all_sleep().await?;
    assert_eq!(preview.client.get(&preview.host, "/call/api:80/command", 1).await?[0]["body"], "kept\n");
    tenant.until(IR, "web", "/status/learnedWakeWith/0/route", json!("api")).await?;
    tenant.until(IR, "api", "/status/learnedWakeWith/0/route", json!("postgres")).await?;
    assert_eq!(tenant.get("Deployment", "redis").await?["spec"]["replicas"], 0);

    until_all_sleep().await?;
    assert_eq!(preview.client.get(&preview.host, "/call/api:80/command", 1).await?[0]["body"], "kept\n");
    tenant.until(IR, "postgres", "/status/recentWakes/0/via", json!("web")).await?;

    until_all_sleep().await?;
    assert_eq!(
        tokio::try_join!(run(&query), run("redis-cli -h redis ping"))?,
        ("kept\n".into(), "PONG\n".into())
    );
    assert_eq!(tenant.get("Deployment", "api").await?["spec"]["replicas"], 0);
    preview.close().await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn a_service_is_attached_and_detached_twenty_times_and_no_request_fails() -> Result<()> {
    Chart::shared().await?;
    let preview = Preview::with_web("rounds").await?;
    let tenant = &preview.tenant;
    let before = tenant.as_written("web").await?;
    let mut loads = preview.loads().await?;
    for round in 0..ROUNDS {
        tenant.label("web", Some("true")).await?;
        tenant
            .until("Service", "web", &format!("/spec/selector/{}", KEY.replace('/', "~1")), json!("true"))
            .await?;
        // The kept connections of the new load go through Rouse, and those of the old one straight to the pod.
        for load in std::mem::replace(&mut loads, preview.loads().await?) {
            load.finish().await?;
        }
        tenant.label("web", None).await?;
        tenant.until_gone("EndpointSlice", "web-rouse-ipv4").await?;
        // Most rounds attach again while the port is still resting.
        if round % 5 == 4 {
            tenant.until_nothing_is_left().await?;
        }
    }
    for load in loads {
        load.finish().await?;
    }
    assert_eq!(tenant.as_written("web").await?, before);
    preview.close().await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn kubectl_and_both_helms_upgrade_attached_services_and_no_request_fails() -> Result<()> {
    Chart::shared().await?;
    let preview = Preview::with_web("tools").await?;
    let loads = preview.loads().await?;
    tools::upgrade_with_each(&preview.tenant, &["helm3", "helm"]).await?;
    for load in loads {
        load.finish().await?;
    }
    preview.close().await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn a_canary_and_its_stable_version_each_wake_on_their_own_share() -> Result<()> {
    Chart::shared().await?;
    let preview = Preview::new("canary").await?;
    let tenant = &preview.tenant;
    tokio::try_join!(preview.app("web", json!({})), preview.app("web-canary", json!({})))?;
    let route = manual::manifests("canaries.md")?
        .into_iter()
        .find(|it| it["kind"] == "HTTPRoute")
        .context("there is no HTTPRoute")?;
    let route = route
        .to_string()
        .replace("shop", &tenant.namespace)
        .replace(r#""gateways""#, r#""rouse-test-traefik""#);
    tenant.cluster.apply(&serde_json::from_str(&route)?).await?;
    until_equal("Traefik's answer", json!(200), async || {
        Ok(preview.client.get(&preview.host, "/", 1).await?[0]["status"].take())
    })
    .await?;
    tenant.kubectl(&["annotate", "namespace", &tenant.namespace, "http.keda.sh/max-replicas=2"]).await?;
    tenant.let_sleep().await?;
    for name in ["web", "web-canary"] {
        condition(tenant, IR, name, ATTACHED).await?;
        tenant.until_asleep("Deployment", name).await?;
    }

    let version_of =
        |reply: &Value| if string(&reply["body"]["app"]).contains("canary") { "web-canary" } else { "web" };
    let first = &preview.client.get(&preview.host, "/", 1).await?[0];
    let other = if version_of(first) == "web" { "web-canary" } else { "web" };
    assert_eq!(
        (&first["coldStart"], &tenant.get("Deployment", other).await?["spec"]["replicas"]),
        (&json!("true"), &json!(0))
    );
    let mut shares = BTreeMap::<_, usize>::new();
    for reply in preview.client.get(&preview.host, "/", 100).await? {
        ensure!(reply["status"] == 200, "{reply}");
        *shares.entry(version_of(&reply)).or_default() += 1;
    }
    assert!((9..=11).contains(&shares["web-canary"]), "{shares:?}");

    // Of these requests, which are never answered, only the stable version gets more than one replica's ten.
    tokio::select! {
        replies = preview.client.get(&preview.host, "/gate", 30) => anyhow::bail!("the requests ended: {replies:?}"),
        grown = tenant.until("Deployment", "web", "/spec/replicas", json!(2)) => grown?,
    }
    assert_eq!(tenant.get("Deployment", "web-canary").await?["spec"]["replicas"], 1);
    preview.close().await
}
