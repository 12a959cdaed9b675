//! A line on standard error that shows how far long work has got. Without a terminal there is none.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);

/// The line is wiped when this is dropped.
pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub(crate) fn start(noun: &str, total: Option<u64>) -> Self {
        let template = match total {
            Some(_) => "{elapsed:>3} [{bar:30}] {human_pos}/{human_len} {prefix}s, {eta} left",
            None => "{elapsed:>3} {human_pos} {prefix}s, {per_sec}",
        };
        let style = ProgressStyle::with_template(template).expect("the templates are valid").progress_chars("=> ");
        let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style).with_prefix(noun.to_owned()).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(REDRAW_INTERVAL);
        }
        Self(bar)
    }

    /// For when the terminal is in other use.
    pub(crate) fn hidden() -> Self {
        Self(ProgressBar::hidden())
    }

    pub(crate) fn add(&self, done: u64) {
        self.0.inc(done);
    }

    /// Takes the line away while `write` uses the terminal.
    pub(crate) fn aside<T>(&self, write: impl FnOnce() -> T) -> T {
        self.0.suspend(write)
    }
}
