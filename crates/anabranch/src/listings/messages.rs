//! Lists every Protocol Buffers message that a node stores or sends, and the services that carry them.

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;
use syn::{Attribute, Field, ImplItem, Item, Variant};

use super::rust::show;
use super::sources::{Sources, attributes_named, is_hidden};
use super::{Listing, check, in_workspace};

const CRATES: [&str; 2] = ["broker", "log"];
const DERIVES: [&str; 3] = ["Message", "Oneof", "Enumeration"];

fn mentions(tokens: TokenStream, name: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => mentions(group.stream(), name),
        TokenTree::Ident(ident) => ident == name,
        _ => false,
    })
}

/// Which of prost's traits an item derives.
fn derived(attributes: &[Attribute]) -> Option<&'static str> {
    let derives = |name: &&str| mentions(attributes_named(attributes, "derive"), name);
    DERIVES.into_iter().find(derives).filter(|_| !is_hidden(attributes))
}

fn describe_field(Field { attrs, ident, ty, .. }: &Field) -> String {
    let encoding = attributes_named(attrs, "prost");
    show(quote!(#encoding #ident: #ty))
}

fn describe_variant(Variant { attrs, ident, fields, discriminant, .. }: &Variant) -> String {
    let encoding = attributes_named(attrs, "prost");
    let number = discriminant.as_ref().map(|(_, number)| quote!(= #number));
    show(quote!(#encoding #ident #fields #number))
}

/// Without the limits on waiting, which the other side never sees.
fn describe_call(member: &ImplItem) -> Option<String> {
    match member {
        ImplItem::Const(item) if item.ident == "SERVICE" => Some(format!("service {}", show(&item.expr))),
        ImplItem::Type(item) => Some(format!("answered by {}", show(&item.ty))),
        _ => None,
    }
}

/// Its name and its lines, if it has a part in a format.
fn describe(item: &Item) -> Option<(String, Vec<String>)> {
    match item {
        Item::Struct(item) => {
            let kind = derived(&item.attrs)?.to_owned();
            Some((item.ident.to_string(), item.fields.iter().map(describe_field).chain([kind]).collect()))
        }
        Item::Enum(item) => {
            let kind = derived(&item.attrs)?.to_owned();
            Some((item.ident.to_string(), item.variants.iter().map(describe_variant).chain([kind]).collect()))
        }
        Item::Impl(block) if block.trait_.as_ref().is_some_and(|(path, _)| path.is_ident("Call")) => {
            Some((show(&block.self_ty), block.items.iter().filter_map(describe_call).collect()))
        }
        Item::Const(item) if item.ident.to_string().ends_with("_SERVICE") && show(&item.ty) == "u16" => {
            Some((item.ident.to_string(), vec![format!("service {}", show(&item.expr))]))
        }
        _ => None,
    }
}

#[test]
fn the_messages_and_services_are_as_listed() {
    let (mut sources, mut listing) = (Sources::default(), Listing::new());
    for name in CRATES {
        sources.add_crate(name, &in_workspace(&format!("crates/anabranch-{name}/src")));
    }
    for (module, items) in &sources.modules {
        for (name, lines) in items.iter().filter_map(describe) {
            listing.extend(lines.iter().map(|line| format!("{}::{name}: {line}", module.join("::"))));
        }
    }
    check("messages.txt", &listing);
}
