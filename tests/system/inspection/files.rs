//! `rouse check` and `rouse run`, on files in the many forms in which people save them.

use std::fs;

use rouse_testkit::{
    cluster::{documents, in_checkout},
    peers::http::get,
};
use tempfile::TempDir;

use crate::support::*;

const HELLO: &str = include_str!("../../../examples/hello.yaml");

async fn check(content: impl AsRef<[u8]>) -> Result<(i32, String)> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, content)?;
    let path = file.path().display().to_string();
    rouse(&["check", "-f", &path]).await.map(|(code, text)| (code, text.replace(&path, "FILE")))
}

#[tokio::test]
async fn every_way_of_saving_a_file_checks_and_runs_like_the_clean_one() -> Result<()> {
    let tenant = Tenant::new("saved").await?;
    let objects = documents(HELLO)?;
    // The stored route gets a host, because the example's catch-all would take other tests' requests.
    let mut stored = objects.clone();
    for object in &mut stored {
        object["metadata"]["namespace"] = tenant.namespace.clone().into();
        match string(&object["kind"]) {
            HSO => object["spec"]["hosts"] = json!(["saved.test"]),
            "Deployment" => {
                (object["spec"]["template"]["spec"]["containers"][0]["image"], object["spec"]["replicas"]) =
                    ("rouse".into(), 0.into())
            }
            _ => {}
        }
        tenant.cluster.apply(object).await?;
    }
    let stored = tenant
        .kubectl(&["get", "httpscaledobjects,services,deployments", "--show-managed-fields", "-o=yaml"])
        .await?;
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{HELLO}").encode_utf16().flat_map(unit).collect::<Vec<_>>()
    };
    let variants = [
        ("clean", HELLO.into()),
        ("CRLF", HELLO.replace('\n', "\r\n").into()),
        ("a BOM", format!("\u{feff}{HELLO}").into()),
        ("files with BOMs, joined", HELLO.replace("---\n", "---\n\u{feff}").into()),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        (
            "empty documents and comments",
            format!("---\n# none\n---\n{}\n---\n", HELLO.replace("---\n", "--- # next\n---\n")).into(),
        ),
        (
            "anchors",
            HELLO
                .replacen("  name: hello\n", "  name: &app hello\n", 1)
                .replace("service: hello", "service: *app")
                .into(),
        ),
        (
            "a JSON List",
            format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": objects}))
                .replace("  ", "\t")
                .into(),
        ),
        (
            "JSON objects in a row",
            objects.iter().map(|object| format!("{object:#}\n")).collect::<String>().into(),
        ),
        ("kubectl's output", stored.into()),
    ];
    for (name, content) in variants {
        assert_eq!(check(&content).await?, (0, "3 objects: 0 errors, 0 warnings\n".into()), "{name}");
        let directory = TempDir::new()?;
        fs::write(directory.path().join("app.yaml"), &content)?;
        fs::write(
            directory.path().join("other.yaml"),
            "{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: hello}}",
        )?;
        let address = ([127, 0, 0, 1], unused_port()).into();
        let mut run = command(&["run", "-f", ".", "--listen", &format!("{address}"), "--page", ":0"])?;
        let mut process = Process::spawn(run.current_dir(&directory), directory.path().join("output"))?;
        let reply =
            process.while_running(eventually(name, async || get(address, "saved.test", "/").await)).await?;
        assert!(
            reply.text().starts_with("Hello") && !process.output().contains("warning"),
            "{name}: {}",
            process.output()
        );
        process.stop().await?;
    }
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_read_is_refused_with_its_cause() -> Result<()> {
    let laughs = (1..12).fold("a0: &a0 [x]\n".to_owned(), |text, at| {
        text + &format!("a{at}: &a{at} [{}]\n", format!("*a{}, ", at - 1).repeat(9))
    });
    let bare_utf16: Vec<_> = HELLO.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (content, cause) in [
        (vec![b'#'; (16 << 20) + 1], "larger than the limit of 16 MiB"),
        ("[".repeat(100_000).into(), "nested more than 64 deep"),
        ("- ".repeat(100_000).into(), "nested more than 64 deep"),
        (laughs.into(), "more than 500000 values"),
        (b"caf\xe9: 1".into(), "save it as UTF-8"),
        (bare_utf16, "save it as UTF-8"),
        ("kind: {{ .Values.kind }}".into(), "helm template"),
        ("replicas: 3".into(), "kind: is required"),
        ("# nothing".into(), "hold no object"),
    ] {
        let (code, text) = check(content).await?;
        assert!(code == 1 && text.contains(cause), "{cause}: {text}");
    }
    Ok(())
}

#[tokio::test]
async fn json_output_has_each_problems_place_and_strict_fails_on_a_warning() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, HELLO.replace("service: hello", "service: hallo"))?;
    let path = file.path().display().to_string();
    let (code, text) = rouse(&["check", "-o", "json", "-f", &path]).await?;
    let warning = json!({"file": path, "line": 11, "field": "spec.scaleTargetRef.service", "message": "Service default/hallo is not in the files; did you mean hello?"});
    assert_eq!(
        (code, serde_json::from_str(&text)?),
        (0, json!({"objects": 3, "errors": [], "warnings": [warning]}))
    );
    assert_eq!(rouse(&["check", "--strict", "-f", &path]).await?.0, 1);
    assert_eq!(rouse(&["check", "-f", &in_checkout("examples").display().to_string()]).await?.0, 0);
    Ok(())
}

#[tokio::test]
async fn check_says_which_labelled_service_would_be_declined_and_which_setting_is_wrong() -> Result<()> {
    let files = |sleep_after: &str, protocol: &str| {
        let labels = json!({"app": "web"});
        let metadata = json!({"name": "web", "labels": {"http.keda.sh/sleep": "true"}, "annotations": {"http.keda.sh/sleep-after": sleep_after}});
        let spec = json!({"selector": labels, "ports": [{"port": 53, "protocol": protocol}]});
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec});
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
        let deployment =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec});
        format!("{service}\n{deployment}")
    };
    let (code, text) = check(files("15m", "TCP")).await?;
    assert!(code == 0 && !text.contains("warning:"), "{text}");
    let (code, text) = check(files("15m", "UDP")).await?;
    assert!(code == 0 && text.contains("it will not be attached. Service web has a UDP port"), "{text}");
    let (code, text) = check(files("15", "TCP")).await?;
    assert!(code == 1 && text.contains("metadata.annotations.http.keda.sh/sleep-after"), "{text}");
    Ok(())
}

#[tokio::test]
#[cfg_attr(not(test_data = "manifests"), ignore = "needs published manifests; see CONTRIBUTING.md")]
async fn check_refuses_a_published_route_only_if_the_api_server_does_or_it_could_not_work() -> Result<()> {
    let directory = test_data("manifests")?;
    let mut outcomes = [0; 2];
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let objects = if path.extension().is_some_and(|it| it == "yaml") {
            documents(&fs::read_to_string(&path)?)?
        } else {
            continue;
        };
        for mut route in
            objects.into_iter().filter(|object| string(&object["apiVersion"]).starts_with("http.keda.sh"))
        {
            route["metadata"]["namespace"] = "default".into();
            let strict = kube::api::PatchParams::apply("check").dry_run().validation_strict();
            let (api, name) = Cluster::shared().await?.locate(&route)?;
            let refusal = api.patch(name, &strict, &kube::api::Patch::Apply(&route)).await.err();
            let (code, text) = check(route.to_string()).await?;
            let objects = code == 1 || text.contains("old release");
            assert!(
                objects == refusal.is_some() || text.contains("Name the workload"),
                "{}: {refusal:?}: {text}",
                path.display()
            );
            outcomes[usize::from(objects)] += 1;
        }
    }
    assert!(outcomes[0] > 10 && outcomes[1] > 0, "{outcomes:?}");
    Ok(())
}

#[tokio::test]
async fn completions_know_the_commands_and_their_flags() -> Result<()> {
    for shell in ["bash", "zsh", "fish"] {
        let (code, script) = rouse(&["completion", shell]).await?;
        assert!(code == 0 && script.contains("explain") && script.contains("all-namespaces"), "{shell}");
    }
    Ok(())
}

#[tokio::test]
async fn check_refuses_a_label_or_an_annotation_that_yaml_does_not_read_as_text() -> Result<()> {
    for (kind, map, entry) in [
        ("Namespace", "labels", "http.keda.sh/sleep: true"),
        ("Service", "labels", "http.keda.sh/sleep: false"),
        ("Service", "annotations", "http.keda.sh/max-replicas: 3"),
    ] {
        let file = |entry: &str| {
            format!("apiVersion: v1\nkind: {kind}\nmetadata:\n  name: web\n  {map}:\n    {entry}\n")
        };
        let (key, value) = entry.split_once(": ").context("no value")?;
        let (code, text) = check(file(entry)).await?;
        assert!(
            code == 1
                && text.contains(&format!(":6: metadata.{map}.{key}: must be text; put {value} in quotes")),
            "{text}"
        );
        assert_eq!(check(file(&format!("{key}: \"{value}\""))).await?.0, 0);
    }
    Ok(())
}
