//! Reads which modules a crate's files import. Test code is left out, since it may use any layer.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::Result;
use proc_macro2::{TokenStream, TokenTree};
use syn::{
    ItemMod, ItemUse, UseTree,
    visit::{self, Visit},
};

/// A module's path starts below the crate's root, which has the empty path.
pub(crate) type ModulePath = Vec<String>;

#[derive(Default)]
pub(crate) struct Crate {
    modules: BTreeMap<ModulePath, File>,
}

impl Crate {
    pub(crate) fn read(source: &Path) -> Result<Self> {
        let mut this = Self::default();
        let root = ["lib.rs", "main.rs"].map(|name| source.join(name)).into_iter().find(|file| file.exists());
        if let Some(root) = root {
            this.read_module(&root, source, Vec::new())?;
        }
        Ok(this)
    }

    fn read_module(&mut self, file: &Path, folder: &Path, module: ModulePath) -> Result<()> {
        for child in self.add(module.clone(), &fs::read_to_string(file)?)? {
            let folder = folder.join(&child);
            let file = if folder.is_dir() { folder.join("mod.rs") } else { folder.with_extension("rs") };
            self.read_module(&file, &folder, [module.clone(), vec![child]].concat())?;
        }
        Ok(())
    }

    /// Adds a module's source, and returns the names of the modules that it declares.
    pub(crate) fn add(&mut self, module: ModulePath, source: &str) -> Result<Vec<String>> {
        let mut file = File::default();
        file.visit_file(&syn::parse_file(source)?);
        let children = file.children.clone();
        self.modules.insert(module, file);
        Ok(children)
    }

    pub(crate) fn is_folder(&self, module: &[String]) -> bool {
        self.modules.keys().any(|other| other.len() > module.len() && other.starts_with(module))
    }

    /// Returns each module with each module of the same crate that it imports from.
    pub(crate) fn imports(&self) -> BTreeSet<(ModulePath, ModulePath)> {
        let paths = self.modules.iter().flat_map(|(from, file)| file.paths().map(move |path| (from, path)));
        paths.filter_map(|(from, path)| Some((from.clone(), self.resolve(from, path)?))).collect()
    }

    /// Returns the modules that name another crate.
    pub(crate) fn users_of(&self, name: &str) -> Vec<ModulePath> {
        let users = self
            .modules
            .iter()
            .filter(|(_, file)| file.paths().any(|path| path.len() > 1 && path[0] == name));
        users.map(|(module, _)| module.clone()).collect()
    }

    /// Follows a path, and any re-export at its end, to a module. It returns `None` for another crate's item.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<ModulePath> {
        let mut module = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(segment)].concat();
            match segment.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ if self.modules.contains_key(&child) => module = child,
                _ if index == 0 => return None,
                _ => {
                    let is_import = |other: &&Vec<String>| other.len() > 1 && other.last() == Some(segment);
                    let source = self.modules[&module].uses.iter().find(is_import).filter(|_| module != from);
                    return source.map_or(Some(module.clone()), |source| self.resolve(&module, source));
                }
            }
        }
        Some(module)
    }
}

#[derive(Default)]
struct File {
    /// Only a `use` item can re-export a name, so these paths are kept apart from those in code.
    uses: Vec<Vec<String>>,
    paths_in_code: Vec<Vec<String>>,
    children: Vec<String>,
}

impl File {
    fn paths(&self) -> impl Iterator<Item = &Vec<String>> {
        self.uses.iter().chain(&self.paths_in_code)
    }

    /// A macro's body has no syntax tree, so each run of names that `::` joins counts as a path.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let mut runs: Vec<Vec<String>> = Vec::new();
        let mut colons = 0;
        for token in tokens {
            match (&token, runs.last_mut()) {
                (TokenTree::Ident(name), Some(run)) if colons == 2 => run.push(name.to_string()),
                (TokenTree::Ident(name), _) => runs.push(vec![name.to_string()]),
                (TokenTree::Group(group), _) => self.add_tokens(group.stream()),
                _ => {}
            }
            let is_colon = matches!(token, TokenTree::Punct(mark) if mark.as_char() == ':');
            colons = if is_colon { colons + 1 } else { 0 };
        }
        self.paths_in_code.extend(runs.into_iter().filter(|run| run.len() > 1));
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.uses.push(with(&name.ident)),
            UseTree::Rename(rename) => self.uses.push(with(&rename.ident)),
            UseTree::Glob(_) => self.uses.push(prefix.to_vec()),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_tree(prefix, tree)),
        }
    }
}

impl Visit<'_> for File {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        let is_test = |attribute: &syn::Attribute| {
            attribute.path().is_ident("cfg")
                && attribute.parse_args::<syn::Ident>().is_ok_and(|name| name == "test")
        };
        match &item.content {
            _ if item.attrs.iter().any(is_test) => {}
            None => self.children.push(item.ident.to_string()),
            // An inline module counts as part of its file, which is what its first `super` names.
            Some((_, items)) => {
                let mut inner = File::default();
                items.iter().for_each(|item| inner.visit_item(item));
                let outside = |path: &Vec<String>| path[usize::from(path[0] == "super")..].to_vec();
                self.paths_in_code.extend(inner.paths().map(outside).filter(|path| !path.is_empty()));
            }
        }
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_tokens(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    /// `pub(super)` and the like name a module without importing from it.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths_in_code.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}
