//! Has the linker lay out the functions that an interceptor runs side by side.
//!
//! Linux maps code in by 64 KiB or more at a time. Spread among the other commands' code, those functions would keep
//! twice as much of the binary resident.

use std::{env, fs, io, path::Path, process::Command};

/// `scripts/list-functions` writes this file. A pattern that matches nothing does no harm.
const PATTERNS: &str = include_str!("interceptor-functions.txt");

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=interceptor-functions.txt");
    if variable("PROFILE") != "release" || !links_with_lld()? {
        return Ok(());
    }
    let sections = PATTERNS.lines().map(|pattern| format!(".text.{pattern} .text.unlikely.{pattern}\n"));
    let sections = String::from_iter(sections);
    let script = format!("SECTIONS {{ .text.interceptor : {{ *({sections}) }} }} INSERT BEFORE .text;\n");
    let path = Path::new(&variable("OUT_DIR")).join("interceptor.ld");
    fs::write(&path, script)?;
    println!("cargo::rustc-link-arg-bins=-T{}", path.display());
    Ok(())
}

/// GNU ld takes more than ten minutes over so many patterns, and not every linker reads scripts. rustc chooses LLD
/// for one target only, and only if its toolchain brings that, which a distribution's may not.
fn links_with_lld() -> io::Result<bool> {
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let has_custom_linker =
        !variable("RUSTC_LINKER").is_empty() || flags.contains("-fuse-ld") || flags.contains("linker");
    let sysroot = Command::new(variable("RUSTC")).arg("--print=sysroot").output()?.stdout;
    let tools =
        Path::new(String::from_utf8_lossy(&sysroot).trim()).join("lib/rustlib").join(variable("HOST"));
    Ok(!has_custom_linker
        && variable("TARGET") == "x86_64-unknown-linux-gnu"
        && tools.join("bin/gcc-ld").exists())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
