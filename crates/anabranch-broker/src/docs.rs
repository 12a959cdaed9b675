//! For tests that keep tables of the docs in step with the code. Run them with `UPDATE_DOCS=1` to rewrite the tables.

/// Each marker in `page` must be followed by its table.
pub(crate) fn check_tables(page: &str, tables: &[(&str, String)]) {
    let path = format!("{}/../../docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let found = std::fs::read_to_string(&path).unwrap();
    let mut wanted = found.clone();
    for (marker, table) in tables {
        let start = wanted.find(marker).expect(marker) + marker.len();
        let rows = wanted[start..].split_inclusive('\n').take_while(|line| line.starts_with('|'));
        let end = start + rows.map(str::len).sum::<usize>();
        wanted.replace_range(start..end, table);
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, wanted).unwrap();
    } else {
        assert!(found == wanted, "docs/{page} is stale: run this test with UPDATE_DOCS=1");
    }
}
