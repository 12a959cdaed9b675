//! The metadata of a node that is not running.

use std::path::Path;
use std::sync::Arc;

use anabranch_log::Finding;
use tokio::sync::watch;

use super::Image;
use super::machine::MetadataMachine;
use crate::config::Settings;
use crate::replication::{Replayed, replay};

/// The image has the default settings in the place of the node's own. Blocks.
pub(crate) fn replay_metadata(directory: &Path) -> Result<(Replayed, Arc<Image>), Finding> {
    let (publisher, images) = watch::channel(Arc::new(Image::new(Settings::default())));
    let replayed = replay(directory, |_| MetadataMachine::new(publisher, 0, Arc::default()))?;
    let image = images.borrow().clone();
    Ok((replayed, image))
}
