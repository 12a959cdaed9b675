//! Lists the names of the settings that no generated table of the docs has: the client's, and a group's.

use super::{Listing, check, in_workspace};

/// Whose settings, the file with their table, and what comes before each name there.
const TABLES: [(&str, &str, &str); 5] = [
    ("client", "anabranch-client/src/config.rs", "Setting(\""),
    ("client", "anabranch-client/src/security/mod.rs", "Setting(\""),
    ("consumer", "anabranch-client/src/consumer/config.rs", "Setting(\""),
    ("producer", "anabranch-client/src/producer/config.rs", "Setting(\""),
    ("group", "anabranch-broker/src/config/group.rs", " = \""),
];

#[test]
fn the_settings_are_as_listed() {
    let mut listing = Listing::new();
    for (owner, file, lead) in TABLES {
        let text = std::fs::read_to_string(in_workspace("crates").join(file)).expect(file);
        assert!(text.contains(lead), "{file} has no settings");
        let names = text.split(lead).skip(1).filter_map(|rest| rest.split('"').next());
        listing.extend(names.map(|name| format!("{owner} {name}")));
    }
    check("settings.txt", &listing);
}
