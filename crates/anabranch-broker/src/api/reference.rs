//! Keeps the docs' tables of APIs in step with what is served, and with what each API states that it needs.

use super::{HANDLERS, Needs};

#[test]
fn the_docs_list_each_api_with_its_versions() {
    let rows = HANDLERS.iter().map(|(api, _)| {
        let versions = api.versions;
        let versions = if versions.min == versions.max { versions.min.to_string() } else { versions.to_string() };
        format!("| {} | {} | {versions} |\n", api.key.0, api.name)
    });
    let table = format!("| Key | API | Versions |\n|---|---|---|\n{}", rows.collect::<String>());
    crate::docs::check_tables("compatibility.md", &[("<!-- apis -->\n", table)]);
}

#[test]
fn the_docs_list_what_each_api_needs() {
    let rows = HANDLERS.iter().map(|(api, handler)| {
        let needs = match handler.needs {
            Needs::Nothing => "not even a login".into(),
            Needs::Login => "none".into(),
            Needs::Rights(rights) => {
                Vec::from_iter(rights.iter().map(|(operation, kind)| format!("{operation} on {kind}"))).join(", ")
            }
        };
        format!("| {} | {needs} |\n", api.name)
    });
    let table = format!("| API | Rights that it checks |\n|---|---|\n{}", rows.collect::<String>());
    crate::docs::check_tables("authorization.md", &[("<!-- apis -->\n", table)]);
}
