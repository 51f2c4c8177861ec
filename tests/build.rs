//! Tells the tests which of other projects' files are at hand, so that one that lacks its files is reported as ignored.

use std::{env, path::PathBuf};

fn main() {
    println!("cargo::rerun-if-env-changed=ROUSE_TEST_DATA");
    println!("cargo::rustc-check-cfg=cfg(test_data, values(\"add-on\", \"keda\", \"manifests\"))");
    let named = env::var_os("ROUSE_TEST_DATA").map(PathBuf::from);
    let directory = named.clone().unwrap_or_else(|| "../../shared/data".into());
    for (folder, is_required) in [("add-on", true), ("keda", true), ("manifests", false)] {
        let path = directory.join(folder);
        if path.is_dir() {
            println!("cargo::rerun-if-changed={}", path.display());
            println!("cargo::rustc-cfg=test_data=\"{folder}\"");
        } else if is_required && named.is_some() {
            println!(
                "cargo::error=ROUSE_TEST_DATA is set, but there is no {}; see CONTRIBUTING.md",
                path.display()
            );
        }
    }
}
