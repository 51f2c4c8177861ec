use rouse_testkit::cluster::in_checkout;

use crate::support::*;

#[tokio::test]
async fn every_guarantee_names_a_test_that_exists() -> Result<()> {
    let page = std::fs::read_to_string(in_checkout("docs/guarantees.md"))?;
    let names: Vec<_> =
        page.lines().filter_map(|row| Some(row.strip_suffix("` |")?.rsplit_once('`')?.1)).collect();
    assert!(names.len() > 15, "{names:?}");
    for name in names {
        let mut grep = Command::new("grep");
        output_of(grep.args(["-rq", &format!("fn {name}(")]).args(["tests", "interceptor"].map(in_checkout)))
            .await?;
    }
    Ok(())
}

/// `metrics_api` and `any_kind` also run theirs.
#[tokio::test]
async fn the_api_server_takes_every_manifest() -> Result<()> {
    let (cluster, mut count) = (Cluster::shared().await?, 0);
    let strict = kube::api::PatchParams::apply("manual").force().dry_run().validation_strict();
    for page in std::fs::read_dir(in_checkout("docs"))? {
        let page = page?.file_name().to_string_lossy().into_owned();
        for mut object in if page.ends_with(".md") { manual::manifests(&page)? } else { Vec::new() } {
            // The test cluster lacks the CRDs of the Gateway API.
            if string(&object["apiVersion"]).starts_with("gateway.") {
                continue;
            }
            if object["kind"] != "ScalableKind" {
                object["metadata"]["namespace"] = "default".into();
            }
            let (api, name) = cluster.locate(&object)?;
            api.patch(name, &strict, &kube::api::Patch::Apply(&object))
                .await
                .with_context(|| format!("{page}: {object}"))?;
            count += 1;
        }
    }
    assert!(count > 12, "{count}");
    Ok(())
}
