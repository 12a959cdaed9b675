//! The links between the manual's pages.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages_in(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// Without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let is_wanted = |line: &str| line.starts_with('#') && anchor(line) == wanted;
    target.exists() && (wanted.is_empty() || prose(&target).lines().any(is_wanted))
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let (mut checked, mut broken) = (0, Vec::new());
    for page in [pages_in(&root()), pages_in(&root().join("docs"))].concat() {
        let text = prose(&page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            checked += 1;
            if !resolves(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(checked > 100 && broken.is_empty(), "of {checked}: {broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = prose(&root().join("README.md"));
    for page in pages_in(&root().join("docs")) {
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(readme.contains(&format!("](docs/{name}) |")), "{name}");
    }
}
