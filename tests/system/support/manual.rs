//! The YAML in the docs.

use std::fs;

use rouse_testkit::cluster::{documents, in_checkout};

use super::*;

pub(crate) fn yaml_blocks(page: &str) -> Result<Vec<String>> {
    let text = fs::read_to_string(in_checkout("docs").join(page))?;
    Ok(text.split("```").filter_map(|block| block.strip_prefix("yaml\n")).map(String::from).collect())
}

/// The block that starts with this comment.
pub(crate) fn captioned(page: &str, caption: &str) -> Result<Value> {
    let is_it = |block: &String| block.trim_start().starts_with(&format!("# {caption}\n"));
    let block = yaml_blocks(page)?.into_iter().find(is_it).context("no such block")?;
    documents(&block)?.pop().context("the block is empty")
}

/// Leaves out fragments.
pub(crate) fn manifests(page: &str) -> Result<Vec<Value>> {
    let blocks = yaml_blocks(page)?.iter().map(|block| documents(block)).collect::<Result<Vec<_>>>()?;
    Ok(blocks.into_iter().flatten().filter(|object| object["apiVersion"].is_string()).collect())
}
