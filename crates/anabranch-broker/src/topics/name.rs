//! Which names a topic may have, and which stand in the way of one another.

use anabranch_protocol::ErrorCode;

use crate::decisions::ItemError;
use crate::metadata::Image;

pub(crate) const NAME_BYTES_MAX: usize = 249;

pub(crate) fn validate(name: &str) -> Result<(), ItemError> {
    let problem = if name.is_empty() {
        "a topic's name cannot be empty".into()
    } else if name == "." || name == ".." {
        format!("a topic cannot be named {name:?}")
    } else if name.len() > NAME_BYTES_MAX {
        format!("a topic's name has at most {NAME_BYTES_MAX} characters")
    } else if let Some(c) = name.chars().find(|c| !c.is_ascii_alphanumeric() && !"._-".contains(*c)) {
        format!("a topic's name has only ASCII letters, digits, '.', '_' and '-', and {name:?} has {c:?}")
    } else {
        return Ok(());
    };
    Err(ItemError::new(ErrorCode::INVALID_TOPIC_EXCEPTION, problem))
}

/// An existing topic whose name is `name` but for the choice of '.' and '_'. Kafka's metrics, and the tools built on
/// them, cannot tell such topics apart.
pub(super) fn colliding(image: &Image, name: &str) -> Option<String> {
    let mut pieces = name.split(['.', '_']);
    // Only spellings with which some topic starts are followed, so the work does not double with each separator.
    let mut spellings = vec![pieces.next()?.to_owned()];
    for piece in pieces {
        let longer =
            spellings.iter().flat_map(|start| ['.', '_'].map(|separator| format!("{start}{separator}{piece}")));
        let begins_a_name =
            |start: &String| image.topics_from(start).next().is_some_and(|it| it.name.starts_with(start));
        spellings = longer.filter(begins_a_name).collect();
    }
    spellings.into_iter().find(|spelling| image.topic(spelling).is_some())
}
