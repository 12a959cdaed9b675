//! The values of the settings that choose which requests count against a node's throughput limits.

use anabranch_protocol::{Api, ApiKey, ApiMap};
use regex::bytes::{RegexSet, RegexSetBuilder};
use serde::Deserialize;

use super::value::{Expected, Kind, Rule, Value, names};

/// In place of a pattern: the clients that give no id.
const NO_CLIENT_ID: &str = "+empty";
const COMPILED_BYTES_MAX: usize = 1 << 20;

/// Some APIs of the table. Any key can be looked up.
#[derive(Clone, Debug)]
pub(crate) struct ApiSet(ApiMap<()>);

impl ApiSet {
    pub(super) fn of(keys: &[ApiKey]) -> Self {
        Self(ApiMap::from_fn(|api| keys.contains(&api.key).then_some(())))
    }

    pub(crate) fn contains(&self, key: ApiKey) -> bool {
        self.0.get(key).is_some()
    }
}

/// An API's name as Redpanda spells it, such as `list_offsets`.
pub(crate) fn snake_name(api: &Api) -> String {
    let mut name = String::new();
    for letter in api.name.chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

impl Value for ApiSet {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, Expected> {
        let find = |name: &String| {
            let letters = name.replace('_', "");
            let is_named = |api: &&Api| api.name.eq_ignore_ascii_case(&letters) || name.parse() == Ok(api.key.0);
            let found = Api::all().iter().find(is_named).map(|api| api.key);
            found.ok_or_else(|| format!("names or keys of APIs, such as produce or 15000, and {name:?} is neither"))
        };
        Ok(Self::of(&names(text)?.iter().map(find).collect::<Result<Vec<_>, _>>()?))
    }

    fn show(&self) -> Option<String> {
        Some(Vec::from_iter(self.0.iter().map(|(api, ())| snake_name(api))).join(","))
    }
}

/// Groups of clients, by patterns that their whole ids match.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClientGroups {
    text: String,
    patterns: RegexSet,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    #[serde(rename = "name")]
    _name: Option<String>,
    /// Without one, every client is in the group.
    client_id: Option<String>,
}

impl ClientGroups {
    pub(crate) fn contains(&self, client_id: &str) -> bool {
        self.patterns.is_match(client_id.as_bytes())
    }
}

impl Value for ClientGroups {
    const KIND: Kind = Kind::String;

    fn parse(text: &str) -> Result<Self, Expected> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let groups: Vec<Group> = serde_json::from_str(text)
            .map_err(|error| format!(r#"JSON such as [{{"name": "tools", "client_id": "kcat.*"}}] ({error})"#))?;
        let patterns = groups.iter().map(|group| match group.client_id.as_deref() {
            None => "(?s).*",
            Some(NO_CLIENT_ID) => "",
            Some(pattern) => pattern,
        });
        // Each must be sound alone too, or a stray bracket would undo the anchors.
        compile(patterns.clone().map(String::from))?;
        Ok(Self { text: text.into(), patterns: compile(patterns.map(|pattern| format!(r"\A(?:{pattern})\z")))? })
    }

    fn show(&self) -> Option<String> {
        Some(self.text.clone())
    }
}

fn compile(patterns: impl Iterator<Item = String>) -> Result<RegexSet, Expected> {
    let compiled = RegexSetBuilder::new(patterns).unicode(false).size_limit(COMPILED_BYTES_MAX).build();
    compiled.map_err(|error| format!("regular expressions as client ids ({:?})", error.to_string()))
}

pub(super) struct Positive;

impl Rule<Option<u64>> for Positive {
    fn check(&self, limit: &Option<u64>) -> Result<(), Expected> {
        limit.as_ref().map_or(Ok(()), |limit| (1_u64..).check(limit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_all_65536_keys_a_set_has_just_those_that_it_names() {
        for text in ["produce, ListOffsets,describe_redpanda_roles", r#"["15000", "list_offsets", "0"]"#] {
            let set = ApiSet::parse(text).unwrap();
            assert_eq!(Vec::from_iter((i16::MIN..=i16::MAX).filter(|&key| set.contains(ApiKey(key)))), [0, 2, 15_000]);
            assert_eq!(set.show().unwrap(), "produce,list_offsets,describe_redpanda_roles");
        }
        for unknown in ["-1", "5000", "15001", "prodce"] {
            assert!(ApiSet::parse(unknown).unwrap_err().contains(unknown));
        }
    }

    #[test]
    fn a_group_matches_whole_ids() {
        let groups = r#"[{"name": "tools", "client_id": "kcat|tool-\\d+"}, {"client_id": "+empty"}]"#;
        let groups = ClientGroups::parse(groups).unwrap();
        let ids = ["kcat", "tool-12", "", "kcat2", "my-tool-1", "kcat\n"];
        assert_eq!(ids.map(|id| groups.contains(id)), [true, true, true, false, false, false]);
        assert!(ClientGroups::parse(r#"[{"name": "all"}]"#).unwrap().contains("any\nid"));
        assert!(!ClientGroups::default().contains(""));
        for bad in ["kcat", r#"[{"clientid": "a"}]"#, r#"[{"client_id": "("}]"#, r#"[{"client_id": "a)|(b"}]"#] {
            assert!(ClientGroups::parse(bad).is_err(), "{bad}");
        }
    }
}
