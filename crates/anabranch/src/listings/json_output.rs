//! Lists the keys of `--format json`, by the module that writes them. A key that cannot be read from the sources fails
//! the test. What `shadow` passes on from the admin API, or from a link's file, is in their listings.

use std::collections::BTreeMap;

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::Item;

use super::rust::show;
use super::sources::{Sources, attributes_named, parse};
use super::{Listing, check, in_workspace};

/// The functions whose sheets are printed only as text.
const TEXT_ONLY: [(&str, &str); 6] = [
    ("commands::cluster::recover", "text"),
    ("commands::debug", "text"),
    ("commands::shadow::failback", "sheet"),
    ("commands::shadow::handover", "sheet"),
    ("commands::shadow::links", "report"),
    ("commands::shadow::status", "report"),
];

/// The files whose structs are printed as they stand.
const SERIALIZED: [(&str, &str); 2] =
    [("offline::check", "anabranch-broker/src/offline/check.rs"), ("records::json", "anabranch/src/records/json.rs")];

/// Finds the keys that one module gives to sheets and tables.
#[derive(Default)]
struct Scan {
    module: String,
    /// Those that are bound to a name, and not yet used.
    arrays: BTreeMap<String, Group>,
    listing: Listing,
}

fn arguments(group: &Group) -> Vec<Vec<TokenTree>> {
    let tokens = Vec::from_iter(group.stream());
    let parts = tokens.split(|token| matches!(token, TokenTree::Punct(mark) if mark.as_char() == ','));
    parts.filter(|part| !part.is_empty()).map(<[TokenTree]>::to_vec).collect()
}

impl Scan {
    /// `table` is the key of the table that these tokens make, or empty.
    fn walk(&mut self, tokens: TokenStream, table: &str) {
        let mut words = Vec::<String>::new();
        for token in tokens {
            if let TokenTree::Group(group) = &token {
                self.enter(&Vec::from_iter(words.iter().map(String::as_str)), group, table);
            }
            words.push(token.to_string());
        }
    }

    fn enter(&mut self, before: &[&str], group: &Group, table: &str) {
        let function = before.iter().rposition(|word| *word == "fn").and_then(|at| before.get(at + 1));
        if function.is_some_and(|name| TEXT_ONLY.iter().any(|it| it.0 == self.module && it.1 == *name)) {
            return;
        }
        let mut table = table.to_owned();
        match (before, group.delimiter()) {
            ([.., "let", name, "="] | [.., "const", name, ":", _, "="], Delimiter::Bracket) => {
                self.arrays.insert((*name).to_owned(), group.clone());
            }
            ([.., ".", "field" | "table"], Delimiter::Parenthesis) => {
                table = self.list("", &arguments(group)[0]).concat();
            }
            ([.., "Table", ":", ":", "new"], Delimiter::Parenthesis) => {
                self.list(&format!("{table}[]."), &arguments(group)[0]);
            }
            ([.., "." | "fn", "for_each"], _) => {}
            ([.., "for_each"], Delimiter::Parenthesis) => {
                self.list("[].", &arguments(group)[1]);
            }
            _ => {}
        }
        self.walk(group.stream(), &table);
    }

    /// A repeat is numbered, or one of the two could go unseen.
    fn list(&mut self, prefix: &str, argument: &[TokenTree]) -> Vec<String> {
        let keys = self.keys(argument);
        for key in &keys {
            let first = format!("{}: {prefix}{key}", self.module);
            let (mut line, mut count) = (first.clone(), 1);
            while !self.listing.insert(line) {
                count += 1;
                line = format!("{first} ({count})");
            }
        }
        keys
    }

    fn keys(&mut self, argument: &[TokenTree]) -> Vec<String> {
        let array = match argument {
            [TokenTree::Literal(key)] => return vec![key.to_string().replace('"', "")],
            [TokenTree::Punct(_), borrowed @ ..] => return self.keys(borrowed),
            [TokenTree::Group(array)] => Some(array.clone()),
            [TokenTree::Ident(name)] => match (self.module.as_str(), name.to_string().as_str()) {
                // It is listed where `for_each` is called.
                ("output::outcomes", "noun") => return Vec::new(),
                ("commands::cluster::health", "name") => self.arrays.remove("FIELDS"),
                (_, name) => self.arrays.remove(name),
            },
            _ => None,
        };
        let Some(array) = array else {
            panic!("{}: cannot list the keys in `{}`: write them as literals", self.module, quote!(#(#argument)*));
        };
        arguments(&array).iter().flat_map(|element| self.keys(element)).collect()
    }
}

/// Each comes with serde's attributes, since those can rename it.
fn serialized_fields(module: &str, item: &Item) -> Vec<String> {
    match item {
        Item::Struct(item) if attributes_named(&item.attrs, "derive").to_string().contains("Serialize") => {
            let of_struct = attributes_named(&item.attrs, "serde");
            let lines = item.fields.iter().map(|field| {
                let (of_field, name) = (attributes_named(&field.attrs, "serde"), &field.ident);
                format!("{module}::{}: {}", item.ident, show(quote!(#of_struct #of_field #name)))
            });
            lines.collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn the_keys_are_as_listed() {
    let (mut sources, mut listing) = (Sources::default(), Listing::new());
    sources.add_binary("anabranch", &in_workspace("crates/anabranch/src"));
    for (module, items) in &sources.modules {
        let mut scan = Scan { module: module[1..].join("::"), ..Scan::default() };
        for item in items.iter().filter(|item| !matches!(item, Item::Mod(_))) {
            scan.walk(item.to_token_stream(), "");
        }
        listing.extend(scan.listing);
    }
    for (module, file) in SERIALIZED {
        let items = parse(&in_workspace("crates").join(file));
        listing.extend(items.iter().flat_map(|item| serialized_fields(module, item)));
    }
    check("json-output.txt", &listing);
}

#[test]
fn each_way_to_write_a_key_is_found() {
    let mut scan = Scan { module: "m".to_owned(), ..Scan::default() };
    let source = quote! {
        let columns = ["name", "bytes"];
        Sheet::default().field("id", answer["other"]).table("logs", Table::new(&columns, rows));
        names.iter().for_each(drop);
        for_each(cx, "topic", names, change);
        Table::new(&["topic"], [row!["OK"]])
    };
    scan.walk(source, "");
    let expected = ["m: [].topic", "m: [].topic (2)", "m: id", "m: logs", "m: logs[].bytes", "m: logs[].name"];
    assert_eq!(Vec::from_iter(scan.listing), expected);
}
