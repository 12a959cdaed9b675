//! A link's file on this machine: writing a first one, and reading one with the certificates that it names.
//!
//! What a file means, and what is wrong with it, is for the broker to say.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Answer;
use crate::context::Context;
use crate::failure::Failure;

const TEMPLATE: &str = include_str!("link.yaml");
/// A request to the admin API holds no more.
const FILE_BYTES_MAX: u64 = 1 << 20;
/// A password will go into it.
const OWNER_ONLY: u32 = 0o600;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a file that copies all topics and groups, with the other options in comments
    #[command(after_help = "Examples:\n  anabranch shadow config generate --source old-1:9092 --output link.yaml")]
    Generate {
        /// The link's name
        #[arg(long, default_value = "dr")]
        name: String,
        /// The cluster to copy
        #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
        source: Vec<String>,
        /// Write it to this new file, which only you can read
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

impl Command {
    pub(super) fn run(self, cx: &Context) -> Result<(), Failure> {
        let Self::Generate { name, source, output } = self;
        let text = TEMPLATE.replace("$SERVERS", &json!(source).to_string()).replace("$NAME", &json!(name).to_string());
        let Some(path) = output else { return cx.print(&Answer { json: &outline(&text), text }) };
        let file = File::options().write(true).create_new(true).mode(OWNER_ONLY).open(&path);
        let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
        written.map_err(|error| Failure::new(format!("cannot write {}: {error}", path.display())))
    }
}

pub(super) struct LinkFile {
    text: String,
    /// By their paths as the file has them.
    certificates: BTreeMap<String, String>,
    /// `None` if the file is so far from right that it shows none.
    pub(super) name: Option<String>,
}

impl LinkFile {
    /// A certificate is looked for beside the file. One that is not on this machine is left for the broker to read.
    pub(super) fn read(path: &Path) -> Result<Self, Failure> {
        let unreadable = |path: &Path, error| Failure::new(format!("cannot read {}: {error}", path.display()));
        let text = read_text(path).map_err(|error| unreadable(path, error))?;
        let (outline, mut certificates) = (outline(&text), BTreeMap::new());
        let named = outline["client_options"]["tls_settings"]["tls_file_settings"].as_object();
        for named in named.into_iter().flatten().filter_map(|(_, it)| it.as_str()).filter(|it| !it.is_empty()) {
            let beside = path.with_file_name(named);
            match read_text(&beside) {
                Ok(text) => drop(certificates.insert(named.to_owned(), text)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(unreadable(&beside, error)),
            }
        }
        let name = match &outline["name"] {
            Value::String(name) => Some(name.clone()),
            Value::Number(name) => Some(name.to_string()),
            _ => None,
        };
        Ok(Self { text, certificates, name })
    }

    pub(super) fn body(&self, dry_run: bool) -> Value {
        json!({ "config": self.text, "files": self.certificates, "dry_run": dry_run })
    }
}

/// Null if it is not YAML.
fn outline(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_default()
}

/// UTF-8, or UTF-16 with a byte order mark, which YAML allows and Windows PowerShell's `>` writes.
fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)? as u64 > FILE_BYTES_MAX {
        return Err(io::Error::other(format!("it has more than {FILE_BYTES_MAX} bytes")));
    }
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => char::decode_utf16(pairs.iter().copied().map(unit)).map(Result::ok).collect::<Option<String>>(),
        _ => None,
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    text.filter(|text| !text.contains('\0')).ok_or_else(|| io::Error::other("it is not text; save it as UTF-8"))
}
