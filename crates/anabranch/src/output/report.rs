//! Tables and sheets: one description of a result, printed as aligned text or as JSON.

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::printable;

const COLUMN_GAP: usize = 2;
/// A longer cell pushes the rest of its own row along, not every row.
const COLUMN_WIDTH_MAX: usize = 64;

pub(crate) trait Report: Serialize {
    fn text(&self) -> String;
}

/// The cells of a row, from anything that can be JSON.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$(serde_json::json!($cell)),*] };
}
pub(crate) use row;

/// Rows under headings. In JSON it is an array of objects, with the columns for keys.
pub(crate) struct Table {
    columns: Vec<&'static str>,
    rows: Vec<Vec<Value>>,
}

/// Named values, then named tables. In JSON it is one object.
#[derive(Default)]
pub(crate) struct Sheet {
    fields: Vec<(&'static str, Value)>,
    tables: Vec<(&'static str, Table)>,
}

impl Table {
    pub(crate) fn new(columns: &[&'static str], rows: impl IntoIterator<Item = Vec<Value>>) -> Self {
        let rows: Vec<_> = rows.into_iter().collect();
        debug_assert!(rows.iter().all(|row| row.len() == columns.len()));
        Self { columns: columns.to_vec(), rows }
    }
}

impl Sheet {
    pub(crate) fn field(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.fields.push((name, value.into()));
        self
    }

    pub(crate) fn table(mut self, name: &'static str, table: Table) -> Self {
        self.tables.push((name, table));
        self
    }
}

impl Report for Table {
    fn text(&self) -> String {
        let headings = self.columns.iter().map(|name| heading(name)).collect();
        aligned([headings].into_iter().chain(self.rows.iter().map(|row| row.iter().map(cell).collect())).collect())
    }
}

impl Report for Sheet {
    fn text(&self) -> String {
        let fields = aligned(self.fields.iter().map(|(name, value)| vec![heading(name), cell(value)]).collect());
        let tables = self.tables.iter().filter(|(_, table)| !table.rows.is_empty());
        let tables =
            tables.map(|(name, table)| format!("{}\n{}\n{}", heading(name), "=".repeat(name.len()), table.text()));
        [fields].into_iter().chain(tables).collect::<Vec<_>>().join("\n")
    }
}

impl Report for Vec<Sheet> {
    fn text(&self) -> String {
        self.iter().map(Sheet::text).collect::<Vec<_>>().join("\n")
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let object = |row: &Vec<Value>| Sheet {
            fields: self.columns.iter().copied().zip(row.iter().cloned()).collect(),
            tables: Vec::new(),
        };
        serializer.collect_seq(self.rows.iter().map(object))
    }
}

impl Serialize for Sheet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        self.fields.iter().try_for_each(|(name, value)| object.serialize_entry(name, value))?;
        self.tables.iter().try_for_each(|(name, table)| object.serialize_entry(name, table))?;
        object.end()
    }
}

fn heading(name: &str) -> String {
    name.to_uppercase().replace('_', "-")
}

/// Never empty, so that `awk` counts the same columns in every row.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) if text.is_empty() => "\"\"".to_owned(),
        Value::String(text) => printable(text),
        Value::Array(items) => format!("[{}]", items.iter().map(cell).collect::<Vec<_>>().join(",")),
        other => printable(&other.to_string()),
    }
}

fn aligned(rows: Vec<Vec<String>>) -> String {
    let widest = |column: usize| {
        rows.iter().map(|row| row[column].width()).filter(|width| *width <= COLUMN_WIDTH_MAX).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(widest).collect();
    let mut text = String::new();
    for row in &rows {
        let mut padding = 0;
        for (cell, width) in row.iter().zip(&widths) {
            text.extend(std::iter::repeat_n(' ', padding));
            text.push_str(cell);
            padding = width.saturating_sub(cell.width()) + COLUMN_GAP;
        }
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_cells_hold() {
        let rows = [row!["日本語", [1, 2]], row!["a\x1b[2J\n", ()], row!["", 3]];
        let expected = "NAME          IN-SYNC\n日本語        [1,2]\na\\u{1b}[2J\\n  -\n\"\"            3\n";
        assert_eq!(Table::new(&["name", "in_sync"], rows).text(), expected);
    }
}
