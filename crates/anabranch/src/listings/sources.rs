//! The modules of some crates as they are written, and which definition a path in one of them means.

use std::collections::BTreeMap;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Attribute, Item, UseTree};

/// The segments of a path. That of a definition starts with its crate, and goes through no re-export.
pub(super) type Name = Vec<String>;

#[derive(Default)]
pub(super) struct Sources {
    pub(super) modules: BTreeMap<Name, Vec<Item>>,
}

pub(super) fn child(parent: &[String], name: &impl ToString) -> Name {
    [parent, &[name.to_string()]].concat()
}

pub(super) fn attributes_named(all: &[Attribute], name: &str) -> TokenStream {
    all.iter().filter(|it| it.path().is_ident(name)).map(|it| it.to_token_stream()).collect()
}

/// Whether it is hidden from the docs, or only there for tests.
pub(super) fn is_hidden(attributes: &[Attribute]) -> bool {
    let mut written = attributes.iter().map(|attribute| attribute.meta.to_token_stream().to_string().replace(' ', ""));
    written.any(|text| matches!(text.as_str(), "doc(hidden)" | "cfg(test)"))
}

/// What an item defines. A macro is taken to define the first name that it is given.
pub(super) fn defined_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Mod(item) => &item.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Macro(item) if item.ident.is_none() => {
            let first = item.mac.tokens.clone().into_iter().find(|token| matches!(token, TokenTree::Ident(_)));
            return first.map(|name| name.to_string());
        }
        _ => return None,
    };
    Some(name.to_string())
}

/// Each name that a `use` brings in, and its path. A glob has the name `*`.
pub(super) fn imports(tree: &UseTree, above: &[String]) -> Vec<(String, Name)> {
    match tree {
        UseTree::Path(path) => imports(&path.tree, &child(above, &path.ident)),
        UseTree::Name(name) => vec![(name.ident.to_string(), child(above, &name.ident))],
        UseTree::Rename(name) => vec![(name.rename.to_string(), child(above, &name.ident))],
        UseTree::Glob(_) => vec![("*".to_owned(), above.to_vec())],
        UseTree::Group(group) => group.items.iter().flat_map(|tree| imports(tree, above)).collect(),
    }
}

pub(super) fn parse(file: &Path) -> Vec<Item> {
    let text = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}

impl Sources {
    pub(super) fn add_crate(&mut self, name: &str, directory: &Path) {
        self.add_module(vec![name.to_owned()], parse(&directory.join("lib.rs")), directory);
    }

    pub(super) fn add_binary(&mut self, name: &str, directory: &Path) {
        self.add_module(vec![name.to_owned()], parse(&directory.join("main.rs")), directory);
    }

    fn add_module(&mut self, name: Name, items: Vec<Item>, directory: &Path) {
        for item in &items {
            if let Item::Mod(module) = item
                && !is_hidden(&module.attrs)
            {
                let directory = directory.join(module.ident.to_string());
                let items = match (&module.content, directory.with_extension("rs")) {
                    (Some((_, items)), _) => items.clone(),
                    (None, file) if file.exists() => parse(&file),
                    (None, _) => parse(&directory.join("mod.rs")),
                };
                self.add_module(child(&name, &module.ident), items, &directory);
            }
        }
        self.modules.insert(name, items);
    }

    /// The definition that `path` means in `module`, unless that is outside these crates.
    pub(super) fn resolve(&self, module: &[String], path: &[String]) -> Option<Name> {
        path.iter().try_fold(module.to_vec(), |at, segment| match segment.as_str() {
            "self" => Some(at),
            "super" => at.split_last().map(|(_, parent)| parent.to_vec()),
            "crate" => Some(at[..1].to_vec()),
            _ if self.modules.contains_key(std::slice::from_ref(segment)) => Some(vec![segment.clone()]),
            _ => self.look_up(&at, segment),
        })
    }

    fn look_up(&self, module: &[String], name: &String) -> Option<Name> {
        let items = self.modules.get(module)?;
        if items.iter().any(|item| defined_name(item).as_ref() == Some(name)) {
            return Some(child(module, name));
        }
        let mut imported = items.iter().flat_map(|item| match item {
            Item::Use(item) => imports(&item.tree, &[]),
            _ => Vec::new(),
        });
        let (_, path) = imported.find(|(alias, path)| alias == name && path.first() != Some(name))?;
        self.resolve(module, &path)
    }
}
