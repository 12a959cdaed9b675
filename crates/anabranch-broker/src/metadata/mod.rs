//! The cluster's metadata: topics, lanes and dynamic settings, kept by a Raft group of their own.
//!
//! Readers take an immutable [`Image`]. A writer decides on a [`Draft`] of one, and its records take effect only if no
//! other change came between, so checks are plain code with no races to think about.

mod draft;
mod image;
mod machine;
mod policy;
mod quota;
mod record;
mod shadows;
mod users;

use std::sync::Arc;

use anabranch_protocol::ErrorCode;
use prost::Message;
use tokio::sync::{Mutex, watch};

pub(crate) use self::draft::Draft;
pub(crate) use self::image::{AUDIT_TOPIC, Configs, Image, LaneId, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};
use self::machine::{MetadataMachine, Verdict};
pub(crate) use self::shadows::{Link, ShadowTopic, TopicState};
use crate::config::Settings;
use crate::replication::{Durability, Group, GroupError, GroupOptions, ProposeError};

/// Changes on one node take turns, so a draft is stale only after a change that was abandoned midway.
const ATTEMPTS_MAX: usize = 16;

pub(crate) struct Metadata {
    group: Group<Verdict>,
    image: watch::Receiver<Arc<Image>>,
    turn: Mutex<()>,
}

impl Metadata {
    pub(crate) async fn open(options: GroupOptions, settings: Settings) -> Result<Self, GroupError> {
        let (publisher, image) = watch::channel(Arc::new(Image::new(settings)));
        let group = Group::open(options, |_| MetadataMachine::new(publisher)).await?;
        Ok(Self { group, image, turn: Mutex::new(()) })
    }

    pub(crate) fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Arc<Image>> {
        self.image.clone()
    }

    /// Lets `decide` change a draft of the newest image, and returns what it returned once those changes are durable
    /// and in the image. It may run more than once. A draft that it leaves alone costs no write.
    pub(crate) async fn change<T>(&self, mut decide: impl FnMut(&mut Draft) -> T) -> Result<T, ErrorCode> {
        let _turn = self.turn.lock().await;
        for _ in 0..ATTEMPTS_MAX {
            let term = self.group.serving_term().ok_or(ErrorCode::NOT_CONTROLLER)?;
            let mut draft = Draft::new(self.image());
            let decision = decide(&mut draft);
            let Some(command) = draft.into_command() else { return Ok(decision) };
            let payload = vec![command.encode_to_vec().into()].into();
            match self.group.propose(term, payload, Durability::Synced).await {
                Ok(Verdict::Applied) => return Ok(decision),
                Ok(Verdict::Stale) => {}
                Err(ProposeError::NotLeader) => return Err(ErrorCode::NOT_CONTROLLER),
                Err(ProposeError::Overloaded) => break,
            }
        }
        Err(ErrorCode::REQUEST_TIMED_OUT)
    }

    /// Resolves once the group has stopped, with the reason if it failed.
    pub(crate) async fn closed(&self) -> Result<(), GroupError> {
        self.group.closed().await
    }

    pub(crate) async fn close(&self) -> Result<(), GroupError> {
        self.group.close().await
    }
}
