//! Makes one change to each of several things, and tells how each went.

use anabranch_client::admin::AdminError;

use super::{Progress, Table, row};
use crate::context::Context;
use crate::failure::Failure;

/// `change` gives a word for the status column. One failure does not stop the rest, but fails the command.
pub(crate) async fn for_each(
    cx: &Context,
    noun: &'static str,
    names: impl IntoIterator<Item = String, IntoIter: ExactSizeIterator>,
    change: impl AsyncFn(&str) -> Result<&'static str, AdminError>,
) -> Result<(), Failure> {
    let names = names.into_iter();
    let progress = Progress::start(noun, Some(names.len() as u64));
    let (mut rows, mut errors) = (Vec::new(), Vec::new());
    for name in names {
        let status = change(&name).await.map(str::to_owned).unwrap_or_else(|error| {
            let status = error.code().map_or_else(|| "ERROR".to_owned(), |code| code.to_string());
            errors.push(error);
            status
        });
        rows.push(row![name, status]);
        progress.add(1);
    }
    drop(progress);
    let printed = cx.print(&Table::new(&[noun, "status"], rows));
    if errors.is_empty() {
        return printed;
    }
    errors.into_iter().for_each(|error| _ = Failure::from(error).report());
    Err(Failure::already_reported())
}
