//! Headless Chromium, through ChromeDriver.

use std::{net::SocketAddr, path::Path};

use anyhow::{Context, Result, ensure};
use http::Request;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::http::{full, send};
use crate::{
    environment::{logs, unused_port},
    process::{Command, Process},
    wait::eventually,
};

pub struct Browser {
    driver: SocketAddr,
    session: String,
    _process: (Process, TempDir),
}

impl Browser {
    /// Starts a browser in which every host name resolves to loopback.
    pub async fn start() -> Result<Self> {
        Self::start_with(json!({})).await
    }

    /// Starts one that runs no page's scripts. `evaluate` still works.
    pub async fn without_scripts() -> Result<Self> {
        Self::start_with(json!({"profile.managed_default_content_settings.javascript": 2})).await
    }

    async fn start_with(preferences: Value) -> Result<Self> {
        let driver = SocketAddr::from(([127, 0, 0, 1], unused_port()));
        let home = TempDir::new()?;
        let mut command = Command::new("chromedriver");
        command
            .arg(format!("--port={}", driver.port()))
            .envs([("HOME", home.path()), ("TMPDIR", Path::new("/run"))]);
        let process =
            Process::spawn(&mut command, logs()?.join(format!("chromedriver.{}.log", driver.port())))?;
        let mut browser = Self { driver, session: String::new(), _process: (process, home) };
        eventually("ChromeDriver", async || browser.call("GET", "/status", Value::Null).await).await?;
        let flags = [
            "--headless",
            "--disable-gpu",
            "--disable-background-networking",
            "--window-size=900,600",
            "--host-resolver-rules=MAP * 127.0.0.1",
            // Inside the cluster's user namespace everyone is root, which Chromium's sandbox refuses.
            "--no-sandbox",
        ];
        let capabilities = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags, "prefs": preferences}}}});
        let session = browser.call("POST", "/session", capabilities).await?;
        browser.session = format!("/session/{}", session["sessionId"].as_str().context("no session")?);
        Ok(browser)
    }

    pub async fn open(&self, url: &str) -> Result<()> {
        self.call("POST", "/url", json!({ "url": url })).await.map(drop)
    }

    /// Returns the value of a JavaScript expression in the page.
    pub async fn evaluate(&self, expression: &str) -> Result<Value> {
        self.call("POST", "/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
    }

    /// Types into the element that has the focus. WebDriver has characters of its own for keys such as Escape.
    pub async fn press(&self, keys: &str) -> Result<()> {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.call("POST", "/actions", json!({"actions": [keyboard]})).await.map(drop)
    }

    /// Gives the page exactly this much room, which may be less than a window can have.
    pub async fn resize(&self, width: u32, height: u32) -> Result<()> {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen});
        self.call("POST", "/goog/cdp/execute", command).await.map(drop)
    }

    pub async fn close(self) -> Result<()> {
        self.call("DELETE", "", Value::Null).await.map(drop)
    }

    async fn call(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.session))
            .header("host", "localhost");
        let reply = send(
            self.driver,
            request.body(full(if body.is_null() { String::new() } else { body.to_string() }))?,
        )
        .await?;
        ensure!(reply.status == 200, "{}", reply.text());
        Ok(reply.json()?["value"].take())
    }
}
