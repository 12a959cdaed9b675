//! Writes `src/messages/generated.rs` from the JSON schemas in Apache Kafka's `kafka-clients` jar.
//!
//! ```sh
//! unzip -j kafka-clients-4.4.0.jar 'common/message/*' -d schemas
//! cargo run -p anabranch-protocol --example generate -- schemas
//! ```
//!
//! Only names, types, versions and defaults are taken.

use std::collections::BTreeSet;
use std::error::Error;
use std::fmt::Write;
use std::ops::RangeInclusive;
use std::path::Path;

use heck::{ToShoutySnakeCase, ToSnakeCase};
use serde::Deserialize;
use serde_json::Value;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Left out: Kafka's own cluster traffic, log directories, delegation tokens, telemetry, share and streams groups.
const KEYS: &[RangeInclusive<i16>] = &[0..=3, 8..=33, 35..=37, 42..=51, 55..=55, 60..=61, 65..=66, 68..=69, 74..=75];
const DATA: &[&str] = &["ConsumerProtocolSubscription", "ConsumerProtocolAssignment", "EndTxnMarker"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Schema {
    name: String,
    api_key: Option<i16>,
    valid_versions: String,
    flexible_versions: Option<String>,
    #[serde(default)]
    latest_version_unstable: bool,
    #[serde(default)]
    fields: Vec<Field>,
    #[serde(default)]
    common_structs: Vec<CommonStruct>,
}

#[derive(Deserialize)]
struct CommonStruct {
    name: String,
    fields: Vec<Field>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Field {
    name: String,
    r#type: String,
    versions: String,
    nullable_versions: Option<String>,
    entity_type: Option<String>,
    tag: Option<Value>,
    default: Option<Value>,
    fields: Option<Vec<Field>>,
}

fn main() -> Result<()> {
    let directory = std::env::args().nth(1).ok_or("usage: generate SCHEMA_DIRECTORY")?;
    let schemas = read_schemas(Path::new(&directory))?;
    let find = |name: &str| schemas.iter().find(|schema| schema.name == name).ok_or(format!("no schema for {name}"));
    let wanted = |key: &i16| KEYS.iter().any(|keys| keys.contains(key));
    let mut requests: Vec<_> = schemas
        .iter()
        .filter_map(|schema| Some((schema.api_key.filter(wanted)?, schema.name.strip_suffix("Request")?, schema)))
        .collect();
    requests.sort_by_key(|&(key, ..)| key);

    let mut output = String::from("//! Apache Kafka 4.4's messages. `examples/generate.rs` writes this file.\n\n");
    output += "macro_rules! with_apache_apis {\n    ($table:ident; $($more:tt)*) => { $table! {\n";
    for (key, api, _) in &requests {
        writeln!(output, "        {key} {} \"{api}\" {api}Request {api}Response,", api.to_shouty_snake_case())?;
    }
    output += "        $($more)*\n    } };\n}\npub(super) use with_apache_apis;\n";
    for (_, api, request) in &requests {
        let versions = stable_versions(request)?;
        write_module(&mut output, request, &versions)?;
        write_module(&mut output, find(&format!("{api}Response"))?, &versions)?;
    }
    for name in DATA {
        write_module(&mut output, find(name)?, &stable_versions(find(name)?)?)?;
    }
    Ok(std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/src/messages/generated.rs"), output)?)
}

fn read_schemas(directory: &Path) -> Result<Vec<Schema>> {
    let mut schemas = Vec::new();
    for entry in directory.read_dir().map_err(|error| format!("cannot read {}: {error}", directory.display()))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "json") {
            let text = std::fs::read_to_string(&path)?;
            let json: String = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            schemas.push(serde_json::from_str(&json).map_err(|error| format!("{}: {error}", path.display()))?);
        }
    }
    Ok(schemas)
}

fn stable_versions(schema: &Schema) -> Result<RangeInclusive<i16>> {
    let versions = &schema.valid_versions;
    let (min, max) = versions.split_once('-').unwrap_or((versions, versions));
    Ok(min.parse()?..=max.parse::<i16>()? - i16::from(schema.latest_version_unstable))
}

fn write_module(output: &mut String, schema: &Schema, versions: &RangeInclusive<i16>) -> Result<()> {
    let flexible = schema.flexible_versions.as_deref().and_then(|versions| versions.strip_suffix('+'));
    let flexible = flexible.map(|first| format!(", flexible {first}")).unwrap_or_default();
    let mut module = Module::default();
    module.write_struct(&format!("{} [versions {versions:?}{flexible}]", schema.name), &schema.fields)?;
    for common in &schema.common_structs {
        module.write_struct(&common.name, &common.fields)?;
    }

    let name = schema.name.to_snake_case();
    writeln!(output, "\npub use {name}::{};\npub mod {name} {{", schema.name)?;
    for import in module.imports {
        writeln!(output, "    use {}::{import};", if import == "Bytes" { "bytes" } else { "crate" })?;
    }
    Ok(writeln!(output, "    crate::message! {{\n{}    }}\n}}", module.structs)?)
}

#[derive(Default)]
struct Module {
    structs: String,
    imports: BTreeSet<&'static str>,
}

impl Module {
    fn write_struct(&mut self, title: &str, fields: &[Field]) -> Result<()> {
        writeln!(self.structs, "        pub struct {title} {{")?;
        for field in fields {
            let line = self.declare(field);
            writeln!(self.structs, "            {line},")?;
        }
        self.structs += "        }\n";
        for field in fields {
            if let Some(nested) = &field.fields {
                self.write_struct(field.r#type.trim_start_matches("[]"), nested)?;
            }
        }
        Ok(())
    }

    fn declare(&mut self, field: &Field) -> String {
        let schema_type = field.r#type.trim_start_matches("[]");
        let imported = imported_type(field, schema_type);
        self.imports.extend(imported);
        let mut rust_type = imported.map_or_else(|| plain_type(schema_type), str::to_owned);
        if field.r#type.starts_with("[]") {
            rust_type = format!("Vec<{rust_type}>");
        }
        let mut clauses = pattern(&field.versions);
        if let Some(nullable) = &field.nullable_versions {
            rust_type = format!("Option<{rust_type}>");
            clauses += &format!(", null {}", pattern(nullable));
        }
        if let Some(tag) = &field.tag {
            clauses += &format!(", tag {}", literal(tag));
        }
        let default = match (field.default.as_ref().map(literal).as_deref(), imported) {
            (None | Some("" | "0" | "false" | "null"), _) => String::new(),
            (Some(default), Some(newtype)) => format!(" = {newtype}({default})"),
            (Some(default), None) => format!(" = {default}"),
        };
        let name = field.name.to_snake_case();
        let escape = if matches!(name.as_str(), "type" | "match") { "r#" } else { "" };
        format!("{escape}{name}: {rust_type} [{clauses}]{default}")
    }
}

/// The type of ours that stands for a field, where its name or its entity says what the number means.
fn imported_type(field: &Field, schema_type: &str) -> Option<&'static str> {
    let named = |endings: &[&str]| endings.iter().any(|ending| field.name.ends_with(ending));
    match (schema_type, field.entity_type.as_deref()) {
        ("int32", Some("brokerId")) => Some("NodeId"),
        ("int32", _) if named(&["NodeId", "LeaderId"]) => Some("NodeId"),
        ("int32", _) if named(&["LeaderEpoch", "LastFetchedEpoch"]) => Some("LeaderEpoch"),
        ("int64", Some("producerId")) => Some("ProducerId"),
        ("int64", _) if named(&["Offset", "Watermark"]) => Some("Offset"),
        ("int16", _) if named(&["ErrorCode"]) => Some("ErrorCode"),
        ("uuid", _) if named(&["TopicId"]) => Some("TopicId"),
        ("uuid", _) => Some("Uuid"),
        ("bytes", _) => Some("Bytes"),
        ("records", _) => Some("Records"),
        _ => None,
    }
}

fn plain_type(schema_type: &str) -> String {
    match schema_type {
        "string" => "String".to_owned(),
        "float64" => "f64".to_owned(),
        "uint16" => "u16".to_owned(),
        other => other.strip_prefix("int").map_or_else(|| other.to_owned(), |bits| format!("i{bits}")),
    }
}

/// `3+` as `3..`, and `0-12` as `0..=12`.
fn pattern(versions: &str) -> String {
    versions.replace('+', "..").replace('-', "..=")
}

/// Schemas write numbers both bare and quoted.
fn literal(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
