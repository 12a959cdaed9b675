//! What clients may not do to a topic that is a copy, or read-only.

use anabranch_protocol::ErrorCode;

use crate::decisions::ItemError;
use crate::metadata::{Configs, Image, Topic};

/// The setting by which a promotion stops its source. It is described once it is set, or if it is asked for by name.
pub(crate) const READ_ONLY: &str = "anabranch.read.only";

/// Refuses a client's change to a copy.
pub(crate) fn refuse_copy(image: &Image, topic: &Topic) -> Result<(), ItemError> {
    if image.shadows().is_copy(topic.id) {
        let message =
            format!("{:?} is a shadow topic, which only its link changes until it has taken over", topic.name);
        return Err(ItemError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    Ok(())
}

/// Refuses a producer's records for a copy, or for a topic that is read-only.
pub(crate) fn refuse_records(image: &Image, topic: &Topic) -> Result<(), ItemError> {
    refuse_copy(image, topic)?;
    if topic.settings.read_only {
        let message = format!("{:?} takes no records while it has {READ_ONLY}=true", topic.name);
        return Err(ItemError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    Ok(())
}

/// Refuses to give a copy these settings, if they change one that follows its source.
pub(crate) fn refuse_settings(image: &Image, topic: &Topic, configs: &Configs) -> Result<(), ItemError> {
    let shadow = image.shadows().topic(topic.id).filter(|shadow| !shadow.takes_writes());
    let Some(link) = shadow.and_then(|shadow| image.shadows().link(&shadow.link)) else { return Ok(()) };
    link.spec.topics.synced().find(|key| configs.get(*key) != topic.configs.get(*key)).map_or(Ok(()), |key| {
        let message = format!("{:?} is a shadow topic, whose {key} follows its source", topic.name);
        Err(ItemError::new(ErrorCode::POLICY_VIOLATION, message))
    })
}
