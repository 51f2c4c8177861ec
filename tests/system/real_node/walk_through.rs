//! Runs the commands of `docs/getting-started.md`, and compares what they print with what the page shows.

use std::{env, fs, process::Stdio};

use rouse_testkit::{cluster::in_checkout, process::built};

use super::{
    ADMIN_NAMESPACE,
    chart::{Chart, RELEASE},
    image, variable,
};
use crate::support::*;

const KEDA_URL: &str = "https://github.com/kedacore/keda/releases/download/v2.20.2/keda-2.20.2.yaml";

struct Step {
    command: String,
    shown: Vec<String>,
}

fn steps() -> Result<Vec<Step>> {
    let page = fs::read_to_string(in_checkout("docs/getting-started.md"))?;
    let mut steps = Vec::<Step>::new();
    for line in page.split("```").filter_map(|block| block.strip_prefix("console\n")).flat_map(str::lines) {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push(Step { command: command.into(), shown: Vec::new() }),
            None => steps.last_mut().context("there is output before any command")?.shown.push(line.into()),
        }
    }
    Ok(steps)
}

/// Times, addresses, versions and the widths of columns differ from run to run. Counts and statuses do not.
fn outline(line: &str) -> Vec<&str> {
    let varies = |word: &str| {
        word.contains(|it: char| it.is_ascii_digit())
            && !word.chars().all(|it| it.is_ascii_digit() || it == '/')
    };
    line.split_whitespace().map(|word| if varies(word) { "*" } else { word }).collect()
}

impl Step {
    /// Every line that the page shows has to be printed, in that order. `...` stands for lines that it leaves out.
    async fn run(&self, command: &str) -> Result<String> {
        let directory = built("rouse")?.parent().context("no directory")?.display().to_string();
        let mut shell = Command::new("bash");
        shell
            .args(["-c", &format!("exec 2>&1; {command}")])
            .current_dir(in_checkout(""))
            .stdin(Stdio::null());
        let output = shell
            .env("PATH", format!("{directory}:{}", env::var("PATH")?))
            .kill_on_drop(true)
            .output()
            .await?;
        let printed = String::from_utf8(output.stdout)?;
        let mut lines = printed.lines().map(outline);
        let is_as_shown =
            self.shown.iter().filter(|line| *line != "...").all(|line| lines.any(|it| it == outline(line)));
        ensure!(output.status.success() && is_as_shown, "$ {command}\n{printed}");
        Ok(printed)
    }
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn the_walk_through_works_as_it_is_written() -> Result<()> {
    let chart = Chart::current().await?;
    chart.purge().await?;
    let existing = chart.admin.kubectl(&["get", "namespace", "demo", "--ignore-not-found"]).await?;
    ensure!(existing.is_empty(), "the cluster has a namespace demo, which the walk-through would delete");

    // The node pulls nothing, so the test app stands in for nginx.
    let app = format!(
        "image: {}\n          args: [app]\n          env: [{{name: APP_NAME, value: web}}]",
        image("rouse-testkit:test")
    );
    let demo = tempfile::NamedTempFile::new()?;
    fs::write(
        &demo,
        include_str!("../../../examples/demo.yaml").replace("image: nginxinc/nginx-unprivileged:1.27", &app),
    )?;
    let replacements = [
        // The suite has installed KEDA already, and other tests need it to stay as it is.
        (KEDA_URL, format!("{} --dry-run=server --force-conflicts", variable("KEDA_MANIFEST")?)),
        ("rouse helm/rouse --namespace keda", format!("{RELEASE} helm/rouse --namespace {ADMIN_NAMESPACE}")),
        ("uninstall rouse --namespace keda", format!("uninstall {RELEASE} --namespace {ADMIN_NAMESPACE}")),
        ("registry.example.com/rouse", format!("{},images.tag=test", image("rouse"))),
        ("examples/demo.yaml", demo.path().display().to_string()),
    ];
    let follow = async {
        let steps = steps()?;
        ensure!(steps.len() > 10, "the page has only {} commands", steps.len());
        for step in steps {
            let command = replacements
                .iter()
                .fold(step.command.clone(), |command, (from, to)| command.replace(from, to));
            // A reader repeats a command that only looks, until what it describes has happened.
            let only_looks =
                ["rouse status", "rouse savings", "kubectl get"].iter().any(|it| command.starts_with(it));
            let printed = if only_looks {
                eventually("its output", async || step.run(&command).await).await
            } else {
                step.run(&command).await
            };
            print!("$ {}\n{}", step.command, printed?);
        }
        Ok(())
    };
    follow
        .await
        .and(chart.admin.kubectl(&["delete", "namespace", "demo", "--ignore-not-found"]).await.map(drop))
}
