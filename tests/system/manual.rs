//! The manual's manifests, links and named tests are all valid.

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
        output_of(
            grep.args(["-rq", &format!("fn {name}(")]).args(["tests", "interceptor", "api"].map(in_checkout)),
        )
        .await?;
    }
    Ok(())
}

/// This test only validates the manifests. The suites `metrics_api` and `any_kind` also run some of them.
#[tokio::test]
async fn the_api_server_takes_every_manifest() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let mut count = 0;
    let strict = kube::api::PatchParams::apply("manual").force().dry_run().validation_strict();
    for page in std::fs::read_dir(in_checkout("docs"))? {
        let page = page?.file_name().to_string_lossy().into_owned();
        for mut object in if page.ends_with(".md") { manual::manifests(&page)? } else { Vec::new() } {
            // The test cluster lacks the CRDs of the Gateway API.
            if string(&object["apiVersion"]).starts_with("gateway.") {
                continue;
            }
            if !["ScalableKind", "Namespace"].contains(&string(&object["kind"])) {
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

#[test]
fn every_link_leads_to_a_file_and_a_heading() -> Result<()> {
    let in_docs =
        std::fs::read_dir(in_checkout("docs"))?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let pages = in_docs.into_iter().chain(["README.md", "CONTRIBUTING.md"].map(in_checkout));
    for page in pages.filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let text = std::fs::read_to_string(&page)?;
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                std::fs::read(if file.is_empty() { page.clone() } else { page.with_file_name(file) });
            let target =
                String::from_utf8_lossy(&target.with_context(|| format!("{}: {link}", page.display()))?)
                    .to_lowercase();
            let slug = |heading: &str| {
                heading
                    .replace(|it: char| !it.is_alphanumeric() && !" -".contains(it), "")
                    .trim()
                    .replace(' ', "-")
            };
            let mut headings = target.lines().filter(|line| line.starts_with('#')).map(slug);
            assert!(anchor.is_empty() || headings.any(|it| it == anchor), "{}: {link}", page.display());
        }
    }
    Ok(())
}
