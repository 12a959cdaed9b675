//! Lists what users can name in the promised crates, from their sources.
//!
//! The compiler's own account, rustdoc's JSON, needs a nightly toolchain and changes with it. The price is that macros
//! are listed as they are written, and that `Send` and `Sync` are not seen.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Attribute, Fields, ImplItem, Item, ItemImpl, ItemMacro, Type, Variant, Visibility};

use super::sources::{Name, Sources, child, defined_name, imports, is_hidden};
use super::{Listing, check, in_workspace};

/// The starts of the attributes that promise nothing.
const IDLE_ATTRIBUTES: [&str; 6] = ["doc =", "error", "inline", "cold", "allow", "expect"];
/// What makes printed tokens read as written ones.
const TIDYING: [(&str, &str); 14] = [
    (" :: ", "::"),
    (" : ", ": "),
    (" ,", ","),
    (" ;", ";"),
    (" <", "<"),
    ("< ", "<"),
    (" >", ">"),
    ("& ", "&"),
    ("# [", "#["),
    ("$ ", "$"),
    (",)", ")"),
    (", }", " }"),
    ("(mut self", "(self"),
    ("? Sized", "?Sized"),
];

/// Without docs, idle attributes and the bodies of functions.
fn outline(tokens: TokenStream) -> TokenStream {
    let (mut kept, mut is_in_signature) = (Vec::new(), false);
    for token in tokens {
        let TokenTree::Group(group) = &token else {
            is_in_signature = (is_in_signature && !is_mark(&token, ';')) || token.to_string() == "fn";
            kept.push(token);
            continue;
        };
        let is_attribute = kept.last().is_some_and(|last| is_mark(last, '#'));
        if is_attribute && IDLE_ATTRIBUTES.iter().any(|idle| group.stream().to_string().starts_with(idle)) {
            kept.pop();
        } else if group.delimiter() != Delimiter::Brace || !std::mem::take(&mut is_in_signature) {
            kept.push(Group::new(group.delimiter(), outline(group.stream())).into());
        }
    }
    kept.into_iter().collect()
}

fn is_mark(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

pub(super) fn show(tokens: impl ToTokens) -> String {
    let text = outline(tokens.into_token_stream()).to_string();
    let text = TIDYING.iter().fold(text, |text, &(loose, tight)| text.replace(loose, tight));
    let follows_name = |before: &str| before.ends_with(|last: char| last.is_alphanumeric() || last == '>');
    text.split(" (").map(String::from).fold(String::new(), |before, after| match before.as_str() {
        "" => after,
        _ if follows_name(&before) && !before.ends_with("->") && !before.ends_with(" for") => {
            format!("{before}({after}")
        }
        _ => format!("{before} ({after}"),
    })
}

fn is_public(visibility: &Visibility, attributes: &[Attribute]) -> bool {
    matches!(visibility, Visibility::Public(_)) && !is_hidden(attributes)
}

fn is_exported(item: &Item) -> bool {
    match item {
        Item::Const(item) => is_public(&item.vis, &item.attrs),
        Item::Enum(item) => is_public(&item.vis, &item.attrs),
        Item::Fn(item) => is_public(&item.vis, &item.attrs),
        Item::Mod(item) => is_public(&item.vis, &item.attrs),
        Item::Static(item) => is_public(&item.vis, &item.attrs),
        Item::Struct(item) => is_public(&item.vis, &item.attrs),
        Item::Trait(item) => is_public(&item.vis, &item.attrs),
        Item::Type(item) => is_public(&item.vis, &item.attrs),
        Item::Use(item) => is_public(&item.vis, &item.attrs),
        _ => false,
    }
}

fn without_hidden_fields(variant: &Variant) -> Variant {
    let mut variant = variant.clone();
    if let Fields::Named(fields) = &mut variant.fields {
        fields.named = fields.named.iter().filter(|field| !is_hidden(&field.attrs)).cloned().collect();
    }
    variant
}

/// The lines of a definition.
fn describe(item: &Item) -> Vec<String> {
    match item {
        Item::Struct(syn::ItemStruct { attrs, ident, generics, fields, .. }) => {
            let public = fields.iter().enumerate().filter(|(_, field)| is_public(&field.vis, &field.attrs));
            let mut lines: Vec<_> = public
                .map(|(index, field)| match field.ident {
                    Some(_) => format!("field {}", show(field)),
                    None => format!("field {index} {}", show(field)),
                })
                .collect();
            let rest = if lines.len() < fields.len() { " { .. }" } else { "" };
            let bounds = &generics.where_clause;
            lines.push(show(quote!(#(#attrs)* struct #ident #generics #bounds)) + rest);
            lines
        }
        Item::Enum(syn::ItemEnum { attrs, ident, generics, variants, .. }) => {
            let variants = variants.iter().filter(|variant| !is_hidden(&variant.attrs)).map(without_hidden_fields);
            let (variants, bounds) = (variants.map(|it| format!("variant {}", show(it))), &generics.where_clause);
            variants.chain([show(quote!(#(#attrs)* enum #ident #generics #bounds))]).collect()
        }
        Item::Macro(_) => Vec::new(),
        whole => vec![show(whole)],
    }
}

fn describe_impl(block: &ItemImpl) -> Vec<String> {
    let ItemImpl { generics, trait_, self_ty, items, .. } = block;
    let (implemented, bounds) = (trait_.as_ref().map(|(path, _)| quote!(#path for)), &generics.where_clause);
    let head = show(quote!(impl #generics #implemented #self_ty #bounds));
    let members = items.iter().filter(|item| match item {
        ImplItem::Const(item) => is_public(&item.vis, &item.attrs),
        ImplItem::Fn(item) => is_public(&item.vis, &item.attrs),
        _ => true,
    });
    let lines = members.map(|member| format!("{head} {{ {} }}", show(member)));
    lines.chain(implemented.is_some().then(|| head.clone())).collect()
}

/// A definition is one line. So is each row of a table, and a call up to its closure.
fn describe_macro(ItemMacro { ident, mac, .. }: &ItemMacro) -> Vec<String> {
    let tokens: Vec<_> = mac.tokens.clone().into_iter().take_while(|token| !is_mark(token, '|')).collect();
    let is_table = ident.is_none() && matches!(mac.delimiter, syn::MacroDelimiter::Brace(_));
    let rows = tokens.split(|token| is_table && is_mark(token, ',')).filter(|row| !row.is_empty());
    rows.map(|row| format!("{}! {}", show(&mac.path), show(quote!(#ident #(#row)*)))).collect()
}

fn path_of(of: &Type) -> Option<&syn::Path> {
    match of {
        Type::Path(of) => Some(&of.path),
        Type::Reference(of) => path_of(&of.elem),
        _ => None,
    }
}

struct Lister<'a> {
    sources: &'a Sources,
    /// The path by which users name each definition.
    exports: BTreeMap<Name, String>,
    listing: Listing,
}

impl Lister<'_> {
    fn add(&mut self, path: &str, lines: Vec<String>) {
        self.listing.extend(lines.iter().map(|line| format!("{path}: {line}")));
    }

    fn export_module(&mut self, module: &[String], prefix: &str) {
        let sources = self.sources;
        for item in sources.modules[module].iter().filter(|item| is_exported(item)) {
            let names = match item {
                Item::Use(item) => imports(&item.tree, &[]),
                _ => Vec::from_iter(defined_name(item).map(|name| (name.clone(), child(&[], &name)))),
            };
            for (name, source) in names {
                let path = format!("{prefix}{name}");
                assert!(name != "*", "{path} cannot be listed: name what it exports");
                match sources.resolve(module, &source) {
                    Some(inner) if sources.modules.contains_key(&inner) => self.export_module(&inner, &(path + "::")),
                    Some(definition) => self.export(definition, path),
                    None => self.add(&path, vec![format!("use {}", source.join("::"))]),
                }
            }
        }
    }

    fn export(&mut self, definition: Name, path: String) {
        let (sources, (name, module)) = (self.sources, definition.split_last().unwrap());
        for item in sources.modules[module].iter().filter(|item| defined_name(item).as_ref() == Some(name)) {
            match item {
                Item::Macro(call) => self.add(&path, vec![format!("see {}!", show(&call.mac.path))]),
                _ => self.add(&path, describe(item)),
            }
        }
        self.exports.insert(definition, path);
    }

    fn list_impl(&mut self, module: &[String], block: &ItemImpl) {
        let resolve = |path: &syn::Path| {
            let segments: Name = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
            self.sources.resolve(module, &segments)
        };
        let ours = [path_of(&block.self_ty), block.trait_.as_ref().map(|(path, _)| path)];
        // Users see it if they can name all that is ours in its heading.
        let paths: Option<Vec<_>> =
            ours.into_iter().flatten().filter_map(resolve).map(|name| self.exports.get(&name).cloned()).collect();
        if let Some(path) = paths.unwrap_or_default().first().filter(|_| !is_hidden(&block.attrs)) {
            self.add(path, describe_impl(block));
        }
    }

    /// Those that a module with exports both defines and calls.
    fn list_macros(&mut self, items: &[Item]) {
        let macros = items.iter().filter_map(|item| if let Item::Macro(item) = item { Some(item) } else { None });
        let own: Vec<_> = macros.clone().filter_map(|item| item.ident.as_ref()).collect();
        for item in macros.filter(|item| item.ident.is_some() || own.iter().any(|&name| item.mac.path.is_ident(name))) {
            self.listing.extend(describe_macro(item));
        }
    }
}

fn list(sources: &Sources, name: &str) -> Listing {
    let mut lister = Lister { sources, exports: BTreeMap::new(), listing: Listing::new() };
    lister.export_module(&[name.to_owned()], "");
    let homes: BTreeSet<Name> = lister.exports.keys().map(|name| name[..name.len() - 1].to_vec()).collect();
    for (module, items) in &sources.modules {
        for item in items {
            if let Item::Impl(block) = item {
                lister.list_impl(module, block);
            }
        }
        if homes.contains(module) {
            lister.list_macros(items);
        }
    }
    lister.listing
}

fn check_crate(name: &str, re_exported: &[&str]) {
    let mut sources = Sources::default();
    for name in re_exported.iter().chain([&name]) {
        sources.add_crate(&name.replace('-', "_"), &in_workspace(&format!("crates/{name}/src")));
    }
    check(&format!("{name}.txt"), &list(&sources, &name.replace('-', "_")));
}

#[test]
fn the_clients_items_are_as_listed() {
    check_crate("anabranch-client", &["anabranch-protocol"]);
}

#[test]
fn the_brokers_items_are_as_listed() {
    check_crate("anabranch-broker", &[]);
}
