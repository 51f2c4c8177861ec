//! The packaged chart, with its default values and the test's image.

use rouse_testkit::cluster::in_checkout;
use tokio::sync::OnceCell;

use super::{ADMIN_NAMESPACE, image, namespace, variable};
use crate::support::*;

pub(super) const RELEASE: &str = "rouse-test";
pub(super) const INTERCEPTOR: &str = "keda-add-ons-http-interceptor";

pub(super) struct Chart {
    pub(super) admin: Tenant,
    path: String,
    tag: &'static str,
}

impl Chart {
    pub(super) async fn current() -> Result<Self> {
        Ok(Self {
            admin: namespace(ADMIN_NAMESPACE).await?,
            path: variable("ROUSE_TEST_CHART")?,
            tag: "test",
        })
    }

    pub(super) async fn last_release() -> Result<Self> {
        Ok(Self { path: variable("ROUSE_TEST_LAST_CHART")?, tag: "0.1.0", ..Self::current().await? })
    }

    /// Installs the chart once for all the tests of this process that leave it as it is.
    pub(super) async fn shared() -> Result<Self> {
        static INSTALLED: OnceCell<String> = OnceCell::const_new();
        let chart = Self::current().await?;
        INSTALLED.get_or_try_init(|| chart.install(&[])).await?;
        Ok(chart)
    }

    /// Installs or upgrades, and returns all that Helm printed.
    pub(super) async fn install(&self, flags: &[&str]) -> Result<String> {
        let mut helm = self.helm(&[&["upgrade", "--install", "--reset-values", "--wait"], flags].concat());
        // Helm has a deadline of its own, and says what it was waiting for.
        let output = helm.output().await?;
        let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success(), "{printed}");
        Ok(printed)
    }

    pub(super) fn helm(&self, command: &[&str]) -> Command {
        let mut helm = Command::new("helm");
        helm.args(command).args([RELEASE, &self.path, "--namespace", ADMIN_NAMESPACE]).kill_on_drop(true);
        helm.arg(format!("--set=images.repository={},images.tag={}", image("rouse"), self.tag));
        helm
    }

    /// Leaves the cluster as if it had never had Rouse.
    pub(super) async fn purge(&self) -> Result<()> {
        let uninstall = ["uninstall", RELEASE, "--ignore-not-found", "--wait", "--cascade=foreground"];
        output_of(Command::new("helm").args(uninstall).args(["--namespace", ADMIN_NAMESPACE])).await?;
        let definitions = in_checkout("helm/rouse/files/crds.yaml").display().to_string();
        self.admin.kubectl(&["delete", "--ignore-not-found", "--filename", &definitions]).await?;
        self.admin.kubectl(&["delete", "configmaps", "--selector=http.keda.sh/savings"]).await?;
        self.admin.kubectl(&["delete", "configmaps", "--selector=http.keda.sh/record-of"]).await.map(drop)
    }

    /// Waits until there are this many interceptors, and the last old one has drained.
    pub(super) async fn until_interceptors(&self, count: usize) -> Result<()> {
        self.admin.until_rolled_out(INTERCEPTOR, count).await
    }
}
