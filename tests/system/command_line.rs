//! What the commands print, and how they treat bad or retired settings.

use rouse_testkit::cluster::documents;

use crate::support::*;

#[tokio::test]
async fn crds_prints_every_kind() -> Result<()> {
    let printed = documents(&output_of(&mut command(&["crds"])?).await?)?;
    let names: Vec<_> = printed.iter().map(|definition| &definition["metadata"]["name"]).collect();
    assert_eq!(
        names,
        [
            "httpscaledobjects.http.keda.sh",
            "interceptorroutes.http.keda.sh",
            "httpscalingcomponents.http.keda.sh",
            "externalscalerregistrations.scalers.keda.sh",
            "clusterexternalscalerregistrations.scalers.keda.sh",
            "scalablekinds.duck.keda.sh",
            "scaleadapters.duck.keda.sh"
        ]
    );
    Ok(())
}

#[tokio::test]
async fn all_bad_settings_are_listed_in_one_message() -> Result<()> {
    let cases: [(&[&str], &[&str]); 3] = [
        (
            &["interceptor", "--connect-timeout=1d", "--tls-curve-preferences=P-1"],
            &[
                "KEDA_HTTP_PROXY_PORT: \"http\"",
                "KEDA_HTTP_ADMIN_PORT",
                "--connect-timeout",
                "\"P-1\"",
                "\"Bad_Name\"",
            ],
        ),
        (
            &["scaler", "-zap-encoder=xml"],
            &["ADMIN_NAMESPACE", "ADMIN_SERVICE", "ADMIN_PORT", "\"xml\"", "\"Bad_Name\""],
        ),
        (
            &["operator", "--leader-elect=perhaps"],
            &["EXTERNAL_SCALER_SERVICE", "\"perhaps\"", "\"Bad_Name\""],
        ),
    ];
    for (arguments, expected) in cases {
        let variables = [("KEDA_HTTP_PROXY_PORT", "http"), ("WATCH_NAMESPACE", "Bad_Name")];
        let output = soon("an exit", command(arguments)?.envs(variables).output()).await??;
        let message = String::from_utf8(output.stderr)?;
        assert_eq!(
            (output.status.code(), message.lines().count()),
            (Some(1), expected.len() + 1),
            "{message}"
        );
        assert!(expected.iter().all(|part| message.contains(part)), "{message}");
    }
    Ok(())
}

#[tokio::test]
async fn settings_that_only_made_sense_in_go_warn_once_and_retired_ones_are_silent() -> Result<()> {
    let settings = [
        ("PROFILING_BIND_ADDRESS", ":6060"),
        ("KEDA_HTTP_SCALER_CONFIG_MAP_INFORMER_RSYNC_PERIOD", "60m"),
        ("--zap-stacktrace-level", "error"),
        ("KEDA_HTTP_FORCE_HTTP2", "true"),
        ("KEDA_HTTP_KEEP_ALIVE", "nonsense"),
        ("--zap-encoder", "json"),
        ("--zap-time-encoding", "millis"),
    ];
    let (_, proxy) = cold("go-settings", json!({}), &settings).await?;
    let lines: Vec<Value> =
        proxy.process.output().lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let warnings = lines.iter().filter(|line| line["level"] == "WARN");
    let named: Vec<_> = warnings.filter_map(|line| line["message"].as_str()?.split(':').next()).collect();
    assert_eq!(named, [settings[0].0, settings[1].0, settings[2].0]);
    Ok(())
}

#[tokio::test]
async fn explain_refuses_a_route_without_a_name() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(
        &file,
        include_str!("../../examples/hello.yaml").replacen("  name: hello\n", "  labels: {}\n", 1),
    )?;
    let (code, printed) = rouse(&["explain", "a.test", "-f", &file.path().display().to_string()]).await?;
    assert!(
        code == 1 && printed.contains("metadata.name: is required") && !printed.contains("wins"),
        "{printed}"
    );
    Ok(())
}
