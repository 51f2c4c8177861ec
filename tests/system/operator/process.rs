//! The operator holds a Lease, and guards its metrics port.

use std::net::SocketAddr;

use rouse_testkit::peers::relay::{Mode, Relay};

use super::own_operator;
use crate::{support::*, watches::kubeconfig_via};

#[tokio::test]
async fn a_leader_that_is_cut_off_steps_down_and_one_that_stops_frees_the_lease() -> Result<()> {
    let tenant = Tenant::new("elected").await?;
    let (relay, kubeconfig): (Relay, _) = kubeconfig_via(None).await?;
    let timing = [
        ("--leader-elect", "true"),
        ("KEDA_HTTP_OPERATOR_LEADER_ELECTION_LEASE_DURATION", "8s"),
        ("KEDA_HTTP_OPERATOR_LEADER_ELECTION_RENEW_DEADLINE", "4s"),
        ("KEDA_HTTP_OPERATOR_LEADER_ELECTION_RETRY_PERIOD", "500ms"),
    ];
    let first = own_operator(&tenant, &[&timing[..], &[("--kubeconfig", &kubeconfig)]].concat())?;
    first.line_with("leading=true").await?;
    let mut second = own_operator(&tenant, &timing)?;
    relay.set(Mode::Mute);
    second.line_with("leading=true").await?;
    assert!(first.output().contains("leading=false"), "both lead: {}", first.output());

    assert!(second.stop().await?.success());
    assert_eq!(tenant.get("Lease", "http-add-on.keda.sh").await?["spec"]["holderIdentity"], Value::Null);
    Ok(())
}

#[tokio::test]
async fn secure_metrics_need_a_token_that_may_read_them() -> Result<()> {
    let tenant = Tenant::new("scraped").await?;
    tenant.apply("ServiceAccount", "nobody", json!({})).await?;
    let ip = unused_ip();
    let bind = SocketAddr::new(ip, 1).to_string();
    let _operator = own_operator(
        &tenant,
        &[("--metrics-bind-address", &bind), ("--metrics-secure", "true"), ("--metrics-auth", "true")],
    )?;
    let scrape = async |token: &str| {
        let mut curl = Command::new("curl");
        output_of(curl.args([
            "-sk",
            "-w",
            "%{http_code}",
            "--oauth2-bearer",
            token.trim(),
            &format!("https://{ip}:8443/metrics"),
        ]))
        .await
    };
    let metrics = eventually("the metrics port", async || scrape("admin").await).await?;
    assert!(metrics.contains("controller_runtime_reconcile_total{") && metrics.ends_with("200"), "{metrics}");
    let nobody =
        output_of(Command::new("kubectl").args(["create", "token", "nobody", "-n", "scraped"])).await?;
    assert_eq!([scrape("wrong").await?, scrape(&nobody).await?], ["Unauthorized401", "Forbidden403"]);
    Ok(())
}
