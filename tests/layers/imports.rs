//! Reads which modules a crate's files import. Test code is left out, since it may use any layer.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::Result;
use syn::{
    ItemMod, ItemUse, UseTree,
    visit::{self, Visit},
};

/// A module's path starts below the crate's root, which has the empty path.
pub(crate) type ModulePath = Vec<String>;

#[derive(Default)]
pub(crate) struct Crate {
    /// Each module has the paths that its file names, as they are written there.
    modules: BTreeMap<ModulePath, Vec<Vec<String>>>,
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
        self.modules.insert(module, file.paths);
        Ok(file.children)
    }

    pub(crate) fn is_folder(&self, module: &[String]) -> bool {
        self.modules.keys().any(|other| other.len() > module.len() && other.starts_with(module))
    }

    /// Returns each module with each module of the same crate that it imports from.
    pub(crate) fn imports(&self) -> BTreeSet<(ModulePath, ModulePath)> {
        let paths = self.modules.iter().flat_map(|(from, paths)| paths.iter().map(move |path| (from, path)));
        paths.filter_map(|(from, path)| Some((from.clone(), self.resolve(from, path)?))).collect()
    }

    /// Returns the modules that name another crate.
    pub(crate) fn users_of(&self, name: &str) -> Vec<ModulePath> {
        let users = self
            .modules
            .iter()
            .filter(|(_, paths)| paths.iter().any(|path| path.len() > 1 && path[0] == name));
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
                    let source = self.modules[&module].iter().find(is_import).filter(|_| module != from);
                    return source.map_or(Some(module.clone()), |source| self.resolve(&module, source));
                }
            }
        }
        Some(module)
    }
}

#[derive(Default)]
struct File {
    paths: Vec<Vec<String>>,
    children: Vec<String>,
}

impl File {
    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.paths.push(with(&name.ident)),
            UseTree::Rename(rename) => self.paths.push(with(&rename.ident)),
            UseTree::Glob(_) => self.paths.push(prefix.to_vec()),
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
        if !item.attrs.iter().any(is_test) && item.content.is_none() {
            self.children.push(item.ident.to_string());
        }
    }

    /// `pub(super)` and the like name a module without importing from it.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}
