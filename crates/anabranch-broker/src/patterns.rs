//! Finds the names that a client's regular expression matches, away from the threads that serve requests.
//!
//! **Invariant:** whatever the expression, its memory and its time are bounded, and so is how many run at once.
//!
//! This module knows nothing of who may see a topic.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_protocol::ErrorCode;
use foldhash::HashMap;
use parking_lot::Mutex;
use regex::bytes::{Regex, RegexBuilder};
use tokio::sync::{OnceCell, Semaphore};

use crate::blocking;
use crate::decisions::ItemError;
use crate::metadata::Image;

const REGEX_BYTES_MAX: usize = 16 << 10;
const COMPILED_BYTES_MAX: usize = 1 << 20;
/// Matching is linear in the names, but there may be very many of them.
const MATCH_TIME_MAX: Duration = Duration::from_secs(5);
const RUNNING_MAX: usize = 2;
const REMEMBERED_MAX: usize = 32;

/// In the order in which the names came, which for topics is sorted.
type Matched = Result<Arc<[Arc<str>]>, ItemError>;

type Search = Arc<OnceCell<Matched>>;

pub(crate) struct Patterns {
    /// By the version of the metadata and the expression, since a group's members all ask for the same.
    recent: Mutex<HashMap<(u64, String), Search>>,
    turns: Arc<Semaphore>,
}

impl Default for Patterns {
    fn default() -> Self {
        Self { recent: Mutex::default(), turns: Arc::new(Semaphore::new(RUNNING_MAX)) }
    }
}

impl Patterns {
    pub(crate) async fn find(&self, regex: &str, image: Arc<Image>) -> Matched {
        let matched = {
            let mut recent = self.recent.lock();
            if recent.len() >= REMEMBERED_MAX {
                recent.clear();
            }
            recent.entry((image.version(), regex.to_owned())).or_default().clone()
        };
        let work_out = || self.among(regex.to_owned(), image.topics().map(|topic| topic.name.clone()).collect());
        matched.get_or_init(work_out).await.clone()
    }

    pub(crate) async fn among(&self, regex: String, names: Vec<Arc<str>>) -> Matched {
        let turn = self.turns.clone().acquire_owned().await;
        let work = move || {
            let _turn = turn;
            select(&regex, names.iter(), MATCH_TIME_MAX)
        };
        blocking::run(work).await
    }
}

pub(crate) fn select<'a>(regex: &str, names: impl Iterator<Item = &'a Arc<str>>, time_max: Duration) -> Matched {
    let deadline = Instant::now() + time_max;
    let compiled = compile(regex)?;
    let mut matched = Vec::new();
    for name in names {
        if Instant::now() >= deadline {
            return Err(invalid(format!("matching it against all names takes over {time_max:?}")));
        }
        if compiled.is_match(name.as_bytes()) {
            matched.push(name.clone());
        }
    }
    Ok(matched.into())
}

/// The result matches whole names only. Topics' names are ASCII, so it needs no tables of Unicode.
fn compile(regex: &str) -> Result<Regex, ItemError> {
    if regex.len() > REGEX_BYTES_MAX {
        return Err(invalid(format!("it is longer than {REGEX_BYTES_MAX} bytes")));
    }
    let build = |regex: &str| {
        let built = RegexBuilder::new(regex).unicode(false).size_limit(COMPILED_BYTES_MAX).build();
        // The lines before the last repeat the expression.
        built.map_err(|error| invalid(error.to_string().lines().last().unwrap_or_default().replace("error: ", "")))
    };
    let regex = escape_quotations(regex);
    // Alone first, or `a)|(b` would pass by closing the bracket that is put around it.
    build(&regex)?;
    build(&format!("^(?:{regex})$"))
}

/// Rewrites `\Q...\E`, which RE2 has and Java's `Pattern.quote` makes.
fn escape_quotations(mut regex: &str) -> String {
    let mut rewritten = String::new();
    while let Some((plain, escaped)) = regex.split_once('\\') {
        rewritten.push_str(plain);
        if let Some(quotation) = escaped.strip_prefix('Q') {
            let (quoted, rest) = quotation.split_once("\\E").unwrap_or((quotation, ""));
            rewritten.push_str(&regex::escape(quoted));
            regex = rest;
        } else {
            let mut rest = escaped.chars();
            rewritten.push('\\');
            rewritten.extend(rest.next());
            regex = rest.as_str();
        }
    }
    rewritten + regex
}

fn invalid(reason: String) -> ItemError {
    ItemError::new(ErrorCode::INVALID_REGULAR_EXPRESSION, format!("the regular expression is refused: {reason}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(regex: &str, time_max: Duration) -> String {
        let names = ["a", "a.b", "a1", "axb", "ba", &"a".repeat(249)].map(Arc::from);
        select(regex, names.iter(), time_max).map_or_else(|error| error.message, |matched| matched.join(" "))
    }

    #[test]
    fn an_expression_matches_whole_names() {
        for (regex, expected) in [
            ("a", "a"),
            ("a|ba", "a ba"),
            ("(^a.b$)|(^b.*)", "a.b axb ba"),
            (r"(?i)A\d+", "a1"),
            (r"\Qa.\E\w", "a.b"),
            (r"a\\Q|\Qa.b", "a.b"),
            ("(a*)*c", ""),
        ] {
            assert_eq!(outcome(regex, Duration::from_secs(600)), expected, "{regex}");
        }
    }

    #[test]
    fn what_is_malformed_or_costs_too_much_is_refused_with_the_cause() {
        for (regex, cause) in [
            ("a)|(b", "unopened group"),
            (r"(a)\1", "backreferences are not supported"),
            ("((a{1000}){1000}){1000}", "exceeds size limit"),
            (&format!("{}a{}", "(".repeat(5000), ")".repeat(5000)), "nested"),
            (&"a".repeat(REGEX_BYTES_MAX + 1), "longer than 16384 bytes"),
            ("a", "takes over 0ns"),
        ] {
            let outcome = outcome(regex, Duration::ZERO);
            assert!(outcome.contains(cause), "{outcome}");
        }
    }
}
