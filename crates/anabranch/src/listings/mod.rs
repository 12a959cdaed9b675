//! Keeps the listings in `api/` in step with the code, so that no promised name changes unseen.
//!
//! Run these tests with `UPDATE_DOCS=1` to rewrite the listings. Each line stands alone, so a diff needs no context.

mod admin_api;
mod command_line;
mod json_output;
mod messages;
mod rust;
mod settings;
mod sources;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

type Listing = BTreeSet<String>;

fn in_workspace(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn check(name: &str, listing: &Listing) {
    assert!(!listing.is_empty(), "nothing was found for api/{name}");
    let path = in_workspace("api").join(name);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::create_dir_all(in_workspace("api")).unwrap();
        let text: String = listing.iter().flat_map(|line| [line.as_str(), "\n"]).collect();
        return std::fs::write(path, text).unwrap();
    }
    let promised: Listing = std::fs::read_to_string(path).unwrap_or_default().lines().map(String::from).collect();
    let signed = |line: &String| format!("{} {line}", if promised.contains(line) { '-' } else { '+' });
    let changes: Vec<_> = promised.symmetric_difference(listing).map(signed).collect();
    assert!(
        changes.is_empty(),
        "api/{name} differs from the code:\n{}\nA line that goes may break users: see docs/stability.md. \
         To accept the change, run this test with UPDATE_DOCS=1",
        changes.join("\n")
    );
}
