//! The tools with which users write their Services again while those are attached.

use std::{fs, path::Path};

use super::*;

/// Each tool gets a Service of its own before the running app `web`. `helms` names the Helm binaries to try.
pub(crate) async fn upgrade_with_each(tenant: &Tenant, helms: &[&str]) -> Result<()> {
    let mut tools = vec![
        ("client", "kubectl", vec!["apply"]),
        ("server", "kubectl", vec!["apply", "--server-side"]),
        ("forced", "kubectl", vec!["apply", "--server-side", "--force-conflicts", "--field-manager=flux"]),
    ];
    tools.extend(helms.iter().map(|&helm| (helm, helm, vec!["upgrade", "--install", helm])));
    let directory = tempfile::TempDir::new()?;
    let write = async |(name, program, arguments): &(&str, &str, Vec<&str>), version: &str| {
        let labels = json!({SLEEP: "true", "version": version});
        let spec =
            json!({"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80, "targetPort": 8080}]});
        let chart = directory.path().join(name);
        let file = save(
            &chart,
            &tenant.object("Service", name, json!({"metadata": {"labels": labels}, "spec": spec})),
        )?;
        let source =
            if *program == "kubectl" { format!("--filename={file}") } else { chart.display().to_string() };
        output_of(Command::new(program).args(arguments).args([&source, "--namespace", &tenant.namespace]))
            .await?;
        anyhow::Ok(file)
    };
    for tool in &tools {
        write(tool, "1").await?;
    }
    tenant.label("web", Some("true")).await?;
    for (name, ..) in &tools {
        condition(tenant, IR, name, ATTACHED).await?;
    }
    for tool @ (name, program, arguments) in &tools {
        let file = write(tool, "2").await?;
        let service = tenant.get("Service", name).await?;
        let seen = (&service["metadata"]["labels"]["version"], &service["spec"]["selector"][KEY]);
        assert_eq!(seen, (&json!("2"), &json!("true")), "{name}");
        // `kubectl diff` fails if it finds a difference. Helm has no such command, so its manifest is tried as Flux's is.
        let flags =
            if *program == "kubectl" { &arguments[1..] } else { &["--server-side", "--force-conflicts"] };
        tenant.kubectl(&[&["diff", "--filename", &file], flags].concat()).await?;
    }
    Ok(())
}

/// Writes a chart of one manifest, and returns the manifest's path.
fn save(chart: &Path, manifest: &Value) -> Result<String> {
    fs::create_dir_all(chart.join("templates"))?;
    fs::write(chart.join("Chart.yaml"), "apiVersion: v2\nname: app\nversion: 1.0.0\n")?;
    let file = chart.join("templates/service.yaml");
    fs::write(&file, serde_saphyr::to_string(manifest)?)?;
    Ok(file.display().to_string())
}
