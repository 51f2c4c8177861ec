//! `rouse run`, with real processes and no cluster.

use std::{collections::HashSet, fs, net::SocketAddr};

use futures::future::try_join_all;
use rouse_testkit::{
    peers::http::{get, send},
    process::{built, has_ended},
};
use tempfile::TempDir;

use crate::support::*;

const HELLO: &str = include_str!("../../examples/hello.yaml");

struct Local {
    process: Process,
    address: SocketAddr,
    directory: TempDir,
}

impl Local {
    /// Runs the built-in example if `manifest` is `None`.
    async fn start(manifest: Option<&str>) -> Result<Self> {
        let directory = TempDir::new()?;
        let mut command = command(&["run", "--listen", "127.0.0.1:0", "--page", "127.0.0.1:0"])?;
        if let Some(manifest) = manifest {
            fs::write(directory.path().join("app.yaml"), manifest)?;
            command.arg("-f").arg(directory.path());
        }
        // The empty environment shows that neither a cluster nor any other program is needed.
        let process = Process::spawn(command.env_clear(), directory.path().join("output"))?;
        let line = process.line_with("curl ").await?;
        let address =
            line.split("http://").nth(1).and_then(|url| url.split('/').next()).context("no URL")?.parse()?;
        Ok(Self { process, address, directory })
    }

    /// Returns the id of the process that answers the request.
    async fn ask(&self, host: &str, path: &str) -> Result<u32> {
        let reply = get(self.address, host, path).await?;
        Ok(reply
            .text()
            .strip_prefix("Hello from process ")
            .with_context(|| format!("{reply:?}"))?
            .trim()
            .parse()?)
    }
}

async fn until_ended(id: u32) -> Result<()> {
    until_equal("the app to end", true, async || Ok(has_ended(id))).await
}

fn for_host(host: &str) -> String {
    HELLO
        .replace("  scaleTargetRef:", &format!("  hosts: [{host}]\n  scaleTargetRef:"))
        .replace("Period: 5", "Period: 600")
}

#[tokio::test]
async fn the_example_wakes_sleeps_and_wakes_again_and_its_processes_end_with_it() -> Result<()> {
    let mut local = Local::start(None).await?;
    assert!(!local.process.output().contains("waking"));
    let first = local.ask("any.test", "/").await?;
    local.process.line_with("default/hello is awake").await?;
    local.process.line_with("default/hello is going to sleep").await?;
    until_ended(first).await?;

    let second = local.ask("other.test", "/").await?;
    assert_ne!(first, second);
    local.process.signal(Signal::INT)?;
    assert!(soon("an exit", local.process.ended()).await??.success());
    assert!(has_ended(second));
    Ok(())
}

#[tokio::test]
async fn load_grows_a_workload_to_its_maximum_and_it_returns_to_zero() -> Result<()> {
    let local =
        Local::start(Some(&HELLO.replace("max: 4", "max: 3").replace("targetValue: 5", "targetValue: 2")))
            .await?;
    let mut seen = HashSet::new();
    while seen.len() < 3 {
        seen.extend(try_join_all((0..12).map(|_| local.ask("any.test", "/slow"))).await?);
        ensure!(!local.process.output().contains("→ 4"), "{}", local.process.output());
    }
    try_join_all(seen.into_iter().map(until_ended)).await.map(drop)
}

#[tokio::test]
async fn edits_take_effect_and_a_bad_one_leaves_the_last_good_routes() -> Result<()> {
    let local = Local::start(Some(&for_host("a.test"))).await?;
    let file = local.directory.path().join("app.yaml");
    let app = local.ask("a.test", "/").await?;
    assert_eq!(get(local.address, "b.test", "/").await?.status, 404);

    fs::write(&file, for_host("b.test").replace("port: 80\n  replicas", "port: eighty\n  replicas"))?;
    local.process.line_with("app.yaml:13: spec.scaleTargetRef.port: invalid type").await?;
    assert_eq!(local.ask("a.test", "/").await?, app);

    fs::write(&file, "")?;
    local.process.line_with("hold no HTTPScaledObject").await?;
    assert_eq!(local.ask("a.test", "/").await?, app);

    fs::write(&file, for_host("b.test"))?;
    until_equal("the same process on the new host", app, async || local.ask("b.test", "/").await).await?;
    assert_eq!(get(local.address, "a.test", "/").await?.status, 404);
    Ok(())
}

#[tokio::test]
async fn a_bad_file_stops_the_start_and_names_its_line_and_field() -> Result<()> {
    let directory = TempDir::new()?;
    fs::write(directory.path().join("app.yaml"), HELLO.replace("  replicas:", "  replica:"))?;
    let mut run = command(&["run", "-f", "app.yaml", "-f", "absent.yaml"])?;
    let output = soon("an exit", run.current_dir(&directory).output()).await??;
    let message = String::from_utf8(output.stderr)?;
    assert_eq!(output.status.code(), Some(1));
    assert!(
        message.contains("app.yaml:13: spec.replica: is not a field")
            && message.contains("absent.yaml: No such file"),
        "{message}"
    );
    Ok(())
}

#[tokio::test]
async fn a_process_that_dies_is_replaced_and_none_outlives_a_killed_rouse() -> Result<()> {
    let local = Local::start(Some(&for_host("a.test"))).await?;
    let first = local.ask("a.test", "/").await?;
    output_of(Command::new("sh").args(["-c", &format!("kill -KILL {first}")])).await?;
    until_ended(first).await?;
    let second = local.ask("a.test", "/").await?;
    local.process.signal(Signal::KILL)?;
    until_ended(second).await
}

#[tokio::test]
async fn status_wake_and_sleep_reach_the_page_that_it_names_and_no_website_can() -> Result<()> {
    let local = Local::start(Some(&for_host("a.test"))).await?;
    let line = local.process.line_with("Watch it at").await?;
    let flag = line.rsplit(' ').next().context("no flag")?;
    until_printed(&["status", flag], 0, &["default hello asleep 0/0"]).await?;
    let (code, printed) = rouse(&["wake", "hello", "--for=2d", flag]).await?;
    assert!(code == 0 && printed.contains("default/hello is awake"), "{printed}");
    let until = printed.lines().last().context("no output")?;
    assert_eq!(
        rouse(&["wake", "hello", flag]).await?.1.lines().last(),
        Some(until),
        "a shorter wake cut it short"
    );
    let app = local.ask("a.test", "/").await?;

    let page: SocketAddr = line.split('/').nth(2).context("no URL")?.parse()?;
    let form = Request::post("/annotations?route=default/hello").header("host", "localhost");
    assert_eq!(send(page, form.body(full(""))?).await?.status, 403);

    let slow = async {
        // The request takes a second, and only then may its process be stopped.
        assert_eq!(local.ask("a.test", "/slow").await?, app);
        anyhow::Ok(())
    };
    let sleep = ["sleep", "--all", flag];
    let ((), (code, printed)) = tokio::try_join!(slow, rouse(&sleep))?;
    assert!(code == 0 && printed.contains("default/hello is asleep"), "{printed}");
    until_ended(app).await?;
    // On an app that sleeps already, these come within one second, and each must get an answer of its own.
    for _ in 0..2 {
        assert_eq!(rouse(&sleep).await?.0, 0);
    }
    assert_ne!(local.ask("a.test", "/").await?, app);
    let (code, printed) = rouse(&sleep).await?;
    assert!(code == 0 && printed.contains("default/hello is asleep"), "{printed}");
    until_printed(&["status", "--local=127.0.0.1:1"], 1, &["no `rouse run` answers at 127.0.0.1:1"]).await
}

#[tokio::test]
async fn an_apps_output_has_its_name_and_a_failing_probe_is_named() -> Result<()> {
    let script = "echo started; printf 'no line break' >&2; exec 2>&-; exec rouse-testkit app";
    let container = format!(
        r#"command: [/bin/sh, -c, "{script}"]
          env: [{{name: PATH, value: {}}}, {{name: APP_NAME, value: hello}}, {{name: APP_PORT, value: $(PORT)}}]
          readinessProbe: {{httpGet: {{path: /status/503, port: 80}}, periodSeconds: 10}}"#,
        built("rouse-testkit")?.parent().context("no directory")?.display()
    );
    let mut local = Local::start(Some(
        &HELLO.replace("command: [rouse, example-app]", &container).replace("min: 0", "min: 1"),
    ))
    .await?;
    local.process.line_with("hello | started").await?;
    local.process.line_with("hello | no line break").await?;
    local.process.line_with("is not ready yet. Its readiness probe gets 503").await?;
    local.process.signal(Signal::INT)?;
    local.process.line_with("Stopping.").await?;
    assert!(soon("an exit", local.process.ended()).await??.success());
    Ok(())
}

/// This has a network of its own, since any other test's `rouse status` could find a page on the usual port.
#[tokio::test]
async fn the_page_has_a_fixed_port_while_that_is_free_and_status_finds_it_without_a_kubeconfig() -> Result<()>
{
    let directory = TempDir::new()?;
    let script = r#"
        ip link set lo up
        for log in first second; do
          "$0" run --listen :0 >$log &
          until grep --silent Watch $log; do sleep 0.1; done
        done
        until "$0" status | grep hello; do sleep 0.1; done
        cat first second"#;
    let mut shell = Command::new("unshare");
    shell.args(["--net", "--pid", "--kill-child", "sh", "-ec", script]).arg(built("rouse")?);
    let printed = output_of(shell.env("KUBECONFIG", "absent").current_dir(&directory)).await?;
    let pages = Vec::from_iter(printed.lines().filter(|line| line.starts_with("Watch it at")));
    assert_eq!(pages[0], "Watch it at http://127.0.0.1:19091/, or with: rouse status --local");
    assert!(pages[1].contains("--local=127.0.0.1:") && !pages[1].contains("19091"), "{printed}");
    Ok(())
}
