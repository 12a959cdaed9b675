//! YAML as a tree of text that knows its lines, and the means to take it apart field by field.
//!
//! A scalar stays text, so a password such as `0123` or `no` is what was written.
//!
//! **Invariant:** an error names fields and lines, and never quotes a value, which could be a secret.

use std::collections::BTreeMap;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

const DEPTH_MAX: usize = 16;
/// With aliases expanded.
const TREE_BYTES_MAX: usize = 4 << 20;
const SIMILARITY_MIN: f64 = 0.6;
const NAME_BYTES_MAX: usize = 100;

/// What is wrong with a link's file.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub(crate) struct FileError {
    line: usize,
    problem: String,
}

impl FileError {
    /// Names a cause that cannot be seen: text from a web page has spaces that YAML takes for letters.
    pub(super) fn explained_by(self, text: &str) -> Self {
        match (1..).zip(text.lines()).find(|(_, line)| line.contains('\u{a0}')) {
            Some((line, _)) => error(self.line, format!("{}; line {line} has a no-break space", self.problem)),
            None => self,
        }
    }
}

fn error(line: usize, problem: impl ToString) -> FileError {
    FileError { line, problem: problem.to_string() }
}

#[derive(Clone)]
enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    /// Keys and values by turns.
    Map(Vec<Node>),
}

#[derive(Clone)]
struct Node {
    line: usize,
    value: Value,
}

impl Node {
    fn bytes(&self) -> usize {
        size_of::<Self>()
            + match &self.value {
                Value::Null => 0,
                Value::Text(text) => text.len(),
                Value::List(nodes) | Value::Map(nodes) => nodes.iter().map(Self::bytes).sum(),
            }
    }
}

/// The one document in `text`.
pub(super) fn parse(text: &str) -> Result<Field, FileError> {
    let (mut open, mut anchors, mut root, mut bytes) = (Vec::<(Node, usize)>::new(), BTreeMap::new(), None, 0);
    for event in Parser::new_from_str(text.trim_start_matches('\u{feff}')) {
        let (event, span) =
            event.map_err(|it| error(it.marker().line(), format!("this is not YAML: {}", it.info())))?;
        let line = span.start.line();
        let (node, anchor) = match event {
            Event::Scalar { tag: Some(_), .. } => return Err(error(line, "quote a value that starts with !")),
            Event::Scalar { value, style, anchor_id, .. } => {
                let is_null = matches!(style, ScalarStyle::Plain { .. })
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                (Node { line, value: if is_null { Value::Null } else { Value::Text(value.into()) } }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                (anchors.get(&anchor_id).cloned().ok_or_else(|| error(line, "an alias refers to itself"))?, 0)
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } if open.len() == DEPTH_MAX => {
                return Err(error(line, "this is nested too deeply"));
            }
            Event::SequenceStart { anchor_id, .. } => {
                open.push((Node { line, value: Value::List(Vec::new()) }, anchor_id));
                continue;
            }
            Event::MappingStart { anchor_id, .. } => {
                open.push((Node { line, value: Value::Map(Vec::new()) }, anchor_id));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                open.pop().ok_or_else(|| error(line, "this ends what never began"))?
            }
            _ => continue,
        };
        bytes += node.bytes();
        if bytes > TREE_BYTES_MAX {
            return Err(error(line, "the file is too large"));
        }
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some((Node { value: Value::List(nodes) | Value::Map(nodes), .. }, _)) => nodes.push(node),
            _ if matches!(node.value, Value::Null) => {}
            _ if root.is_some() => return Err(error(node.line, "a file describes one link, and this begins a second")),
            _ => root = Some(node),
        }
    }
    let Node { line, value } = root.ok_or_else(|| error(1, "the file is empty"))?;
    Ok(Field { name: "the file", line, value: Some(value) })
}

/// One value, under the name and at the line of its key.
pub(super) struct Field {
    name: &'static str,
    line: usize,
    /// `None` if the file lacks it.
    value: Option<Value>,
}

impl Field {
    /// Whether it is there at all, even without a value.
    pub(super) fn is_given(&self) -> bool {
        self.value.is_some()
    }

    /// Whether it is there with a value.
    pub(super) fn has_value(&self) -> bool {
        !matches!(self.value, None | Some(Value::Null))
    }

    pub(super) fn error(&self, problem: impl std::fmt::Display) -> FileError {
        error(self.line, format!("{} {problem}", self.name))
    }

    pub(super) fn expected(&self, what: impl std::fmt::Display) -> FileError {
        self.error(format_args!("must be {what}"))
    }

    /// Empty if it has no value.
    pub(super) fn text(&self) -> Result<&str, FileError> {
        match &self.value {
            None | Some(Value::Null) => Ok(""),
            Some(Value::Text(text)) => Ok(text),
            Some(_) => Err(self.expected("one value; quote it if it starts with { or [, or holds a colon")),
        }
    }

    pub(super) fn required_text(&self) -> Result<&str, FileError> {
        Some(self.text()?).filter(|text| !text.is_empty()).ok_or_else(|| self.error("needs a value"))
    }

    pub(super) fn flag(&self) -> Result<bool, FileError> {
        match &*self.text()?.to_ascii_lowercase() {
            "true" | "yes" | "on" => Ok(true),
            "" | "false" | "no" | "off" => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    /// The meaning of one of `words`, in which case, dashes and underscores do not count.
    pub(super) fn word<T: Copy>(&self, words: &[(&str, T)], default: T) -> Result<T, FileError> {
        let letters = |text: &str| text.replace(['-', '_'], "").to_ascii_uppercase();
        let given = letters(self.text()?);
        let found = words.iter().find(|(word, _)| letters(word) == given).map(|&(_, meaning)| meaning);
        found.or(given.is_empty().then_some(default)).ok_or_else(|| {
            self.expected(format!("one of {}", words.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ")))
        })
    }

    /// The items of a list. Anything else counts as a list of one.
    pub(super) fn items<T>(self, read: impl FnMut(Self) -> Result<T, FileError>) -> Result<Vec<T>, FileError> {
        let nodes = match self.value {
            None | Some(Value::Null) => Vec::new(),
            Some(Value::List(nodes)) => nodes,
            Some(value) => vec![Node { line: self.line, value }],
        };
        let field = |Node { line, value }| Self { name: self.name, line, value: Some(value) };
        nodes.into_iter().map(field).map(read).collect()
    }

    /// Its fields, which may have only these names, in the same order.
    pub(super) fn fields<const N: usize>(&self, names: [&'static str; N]) -> Result<[Self; N], FileError> {
        let mut fields = names.map(|name| Self { name, line: self.line, value: None });
        let pairs = match &self.value {
            None | Some(Value::Null) => &[],
            Some(Value::Map(nodes)) => nodes.as_chunks().0,
            Some(_) if N == 0 => return Err(self.expected("{}")),
            Some(_) => return Err(self.expected(format!("a mapping, with the fields {}", names.join(", ")))),
        };
        for [key, value] in pairs {
            let Value::Text(name) = &key.value else { return Err(error(key.line, "a field needs a name")) };
            let Some(field) = fields.iter_mut().find(|field| field.name == name) else {
                // A comma in a password makes a field without a value of its second half.
                let may_be_secret = names.contains(&"password") && matches!(value.value, Value::Null);
                return Err(error(key.line, self.unknown(name, &names, may_be_secret)));
            };
            field.line = key.line;
            if field.value.replace(value.value.clone()).is_some() {
                return Err(field.error("is given twice"));
            }
        }
        Ok(fields)
    }

    fn unknown(&self, given: &str, names: &[&str], may_be_secret: bool) -> String {
        if may_be_secret {
            return format!("{} has an unknown field without a value; does a value need quotes?", self.name);
        }
        // With no space after its colon, a name runs on into its value.
        let is_name = |c: &char| c.is_ascii_alphanumeric() || "_-.".contains(*c);
        let given: String = given.chars().take_while(is_name).take(NAME_BYTES_MAX).collect();
        let scored = names.iter().map(|name| (strsim::normalized_damerau_levenshtein(&given, name), name));
        let nearest = scored.filter(|(score, _)| *score >= SIMILARITY_MIN).max_by(|a, b| a.0.total_cmp(&b.0));
        let hint = nearest.map(|(_, name)| format!("; did you mean {name}?")).unwrap_or_default();
        format!("unknown field {given} in {}{hint}", self.name)
    }
}
