//! Runs the `rouse` command as a user would.

use super::*;

/// Runs `rouse`, and returns its exit code and everything that it printed.
pub(crate) async fn rouse(arguments: &[&str]) -> Result<(i32, String)> {
    let output = soon("an exit", command(arguments)?.output()).await??;
    Ok((
        output.status.code().context("it was killed")?,
        String::from_utf8([output.stdout, output.stderr].concat())?,
    ))
}

pub(crate) async fn until_printed(arguments: &[&str], code: i32, parts: &[&str]) -> Result<()> {
    eventually(&format!("{parts:?}"), async || {
        let (found, text) = rouse(arguments).await?;
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(found == code && parts.iter().all(|part| words.contains(part)), "{found}: {text}");
        Ok(())
    })
    .await
}
