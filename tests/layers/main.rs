//! Checks that imports between folders go one way, and only to the layers that `docs/architecture.md` allows.

mod imports;

use std::{collections::BTreeSet, fs};

use anyhow::{Result, ensure};
use imports::{Crate, ModulePath};
use rouse_testkit::cluster::in_checkout;

/// Each folder may import its own files and the top-level modules that its row names.
const INTERCEPTOR: [(&str, &[&str]); 7] = [
    ("observe", &[]),
    ("budget", &["limits", "observe"]),
    ("net", &["config", "limits", "budget"]),
    ("gate", &["config", "limits", "observe", "budget", "net"]),
    ("http", &["config", "limits", "observe", "budget", "net", "gate"]),
    ("readiness", &["budget", "net", "gate"]),
    ("tcp", &["config", "limits", "observe", "budget", "net", "gate"]),
];
const OPERATOR: [(&str, &[&str]); 5] = [
    ("config", &[]),
    ("model", &["config"]),
    ("store", &["config", "metrics", "model"]),
    ("write", &["config", "metrics", "model"]),
    ("reconcile", &["config", "metrics", "model", "store", "write"]),
];

fn read(name: &str) -> Result<Crate> {
    Crate::read(&in_checkout(name).join("src"))
}

fn forbidden_imports(source: &Crate, layers: &[(&str, &[&str])]) -> Vec<String> {
    let is_forbidden = |(from, to): &(ModulePath, ModulePath)| {
        let target = to.first().map_or("lib", String::as_str);
        let layer = layers.iter().find(|(layer, _)| from.first().is_some_and(|first| first == layer));
        layer.is_some_and(|(layer, allowed)| target != *layer && !allowed.contains(&target))
    };
    source.imports().into_iter().filter(is_forbidden).map(|(from, to)| describe(&from, &to)).collect()
}

/// Returns the imports between two children of one folder, each of which stands for all that is below it.
fn imports_between_siblings(source: &Crate) -> BTreeSet<(ModulePath, ModulePath)> {
    let siblings = source.imports().into_iter().filter_map(|(from, to)| {
        let depth = from.iter().zip(&to).position(|(one, other)| one != other)?;
        Some((from[..=depth].to_vec(), to[..=depth].to_vec()))
    });
    siblings.collect()
}

/// Returns the imports that are part of a circle. The files of one folder may refer to each other.
fn circles(source: &Crate) -> Vec<String> {
    let edges = imports_between_siblings(source);
    let leads_to = |start: &ModulePath, end: &ModulePath| {
        let mut seen = BTreeSet::new();
        let mut next = vec![start];
        while let Some(module) = next.pop() {
            if seen.insert(module) {
                next.extend(edges.iter().filter(|(from, _)| from == module).map(|(_, to)| to));
            }
        }
        seen.contains(end)
    };
    let checked = edges.iter().filter(|(from, _)| from.len() == 1 || source.is_folder(from));
    let circular = checked.filter(|(from, to)| leads_to(to, from)).cloned();
    // A crate's root declares every module, so an import from the root is a circle too.
    let from_root = source.imports().into_iter().filter(|(from, to)| !from.is_empty() && to.is_empty());
    circular.chain(from_root).map(|(from, to)| describe(&from, &to)).collect()
}

fn describe(from: &[String], to: &[String]) -> String {
    format!("{} imports {}", from.join("/"), if to.is_empty() { "the root".into() } else { to.join("/") })
}

#[test]
fn no_crate_has_an_import_circle() -> Result<()> {
    let mut found = Vec::new();
    let mut crates_with_imports = 0;
    for entry in fs::read_dir(in_checkout(""))? {
        let name = entry?.file_name().display().to_string();
        let source = read(&name)?;
        crates_with_imports += usize::from(!source.imports().is_empty());
        found.extend(circles(&source).into_iter().map(|import| format!("{name}: {import}")));
    }
    ensure!(crates_with_imports >= 10, "only {crates_with_imports} crates were read");
    assert_eq!(found, [""; 0]);
    Ok(())
}

#[test]
fn folders_import_only_the_layers_below_them() -> Result<()> {
    // The top folder of each crate may import all the others.
    for (name, layers, top) in
        [("interceptor", &INTERCEPTOR[..], "updater"), ("operator", &OPERATOR, "runtime")]
    {
        let source = read(name)?;
        for &(layer, _) in layers {
            ensure!(source.is_folder(&[layer.into()]), "{name} has no folder {layer}");
        }
        for entry in fs::read_dir(in_checkout(name).join("src"))? {
            let folder = entry?.file_name().display().to_string();
            let is_listed = folder == top || layers.iter().any(|(layer, _)| *layer == folder);
            ensure!(is_listed || folder.ends_with(".rs"), "{name}/src/{folder} is in no layer");
        }
        assert_eq!(forbidden_imports(&source, layers), [""; 0], "in {name}");
    }
    Ok(())
}

#[test]
fn no_reconciler_imports_another() -> Result<()> {
    let source = read("operator")?;
    let mut imports = imports_between_siblings(&source);
    imports.retain(|(from, _)| from.len() == 2 && from[0] == "reconcile");
    assert_eq!(imports, BTreeSet::new());
    Ok(())
}

#[test]
fn the_gate_and_its_budget_know_no_http() -> Result<()> {
    let source = read("interceptor")?;
    for name in ["http", "hyper", "h2", "hyper_util", "http_body_util", "tonic"] {
        let mut users = source.users_of(name);
        ensure!(!users.is_empty(), "no use of {name} was found anywhere");
        users.retain(|module| module.first().is_some_and(|layer| layer == "gate" || layer == "budget"));
        assert_eq!(users, Vec::<ModulePath>::new(), "these use {name}");
    }
    Ok(())
}

#[test]
fn a_circle_is_found_through_re_exports_and_paths_in_code_but_not_through_tests() -> Result<()> {
    let mut source = Crate::default();
    for (module, text) in [
        ("", "pub use high::Thing; pub struct Root(foreign::Root);"),
        ("high", "mod inline { use super::super::low::inner; }"),
        ("low", ""),
        ("low/inner", "fn f() { select! { it = crate::Thing::new() => {} } }"),
        ("other", "use crate::Root; #[cfg(test)] mod tests { use crate::high; }"),
    ] {
        source.add(module.split_terminator('/').map(String::from).collect(), text)?;
    }
    assert_eq!(circles(&source), ["high imports low", "low imports high", "other imports the root"]);
    assert_eq!(forbidden_imports(&source, &[("low", &[]), ("high", &["low"])]), ["low/inner imports high"]);
    Ok(())
}
