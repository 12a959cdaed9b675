//! Shadow links: topics that are read-only copies of another cluster's, at the same offsets, until they take over.
//! `docs/shadow-links.md` has the rules.
//!
//! What is wanted lies in the metadata, and each part here compares that with what is. So a restart or a change of
//! leader at any step is mended by the next pass.
//!
//! | On | Runs |
//! |---|---|
//! | the controller | a link's [tasks], the [promotion] and [failback] of its topics, and the end of each [handover] |
//! | a lane's leader | the [pull] of its partitions, their [verify], and the [lanes] as they follow the metadata |
//! | any node | changes to [links], and their [status] |

mod access_sync;
pub(crate) mod failback;
mod file;
pub(crate) mod handover;
mod lanes;
pub(crate) mod links;
mod offset_sync;
pub(crate) mod preview;
mod promotion;
mod pull;
mod source;
pub(crate) mod status;
mod survey;
mod tasks;
pub(crate) mod topic_configs;
mod topic_sync;
pub(crate) mod verify;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::file::{Attachments, parse as parse_file};
use self::source::Source;
pub(crate) use self::tasks::{Setback, TaskState};
use self::tasks::{TASKS, TaskReport};
pub(crate) use crate::metadata::link_spec::Spec;
use crate::metadata::{Image, ShadowTopic, Topic};
use crate::node::Node;
use crate::rpc::Services;

/// Whoever waits for a condition looks again this often, whatever it has heard.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
const POLL_FIRST: Duration = Duration::from_millis(5);
const POLL_MAX: Duration = Duration::from_millis(500);

/// A topic, and what a link has made of it.
type LinkedTopic = (Arc<Topic>, Arc<ShadowTopic>);

/// What this node is doing for the links.
#[derive(Default)]
pub(crate) struct Links {
    running: Mutex<BTreeMap<String, Arc<Running>>>,
    /// Changes when partitions here have become copies, or ceased to be.
    aligned: watch::Sender<()>,
}

/// One link on this node, for as long as its file stays the same.
pub(crate) struct Running {
    spec: Arc<Spec>,
    source: tokio::sync::Mutex<Option<Source>>,
    /// One for each of [`TASKS`].
    turns: Vec<tokio::sync::Mutex<()>>,
    reports: Mutex<BTreeMap<&'static str, TaskReport>>,
    pulses: pull::Pulses,
}

impl Running {
    /// `None` if there is no such link.
    pub(crate) fn of(node: &Node, name: &str) -> Option<Arc<Self>> {
        let mut running = node.links.running.lock();
        let spec = node.metadata.image().shadows().link(name)?.spec.clone();
        if running.get(name).is_none_or(|running| running.spec != spec) {
            let (source, reports, pulses) = Default::default();
            let turns = TASKS.iter().map(|_| Default::default()).collect();
            running.insert(name.into(), Arc::new(Self { spec, source, turns, reports, pulses }));
        }
        running.get(name).cloned()
    }

    async fn source(&self) -> Result<Source, Setback> {
        let mut source = self.source.lock().await;
        match &*source {
            Some(source) => Ok(source.clone()),
            None => Ok(source.insert(Source::new(&self.spec.name, &self.spec.client).await?).clone()),
        }
    }

    /// The link's topics that are `wanted`, if there are any, this node is the controller and the link is not paused.
    fn topics_to_tend(&self, node: &Node, wanted: fn(&ShadowTopic) -> bool) -> Option<Vec<LinkedTopic>> {
        let image = node.metadata.image();
        image.shadows().link(&self.spec.name).filter(|link| !link.paused && node.metadata.is_controller())?;
        let topics = topics_of(&image, &self.spec.name).filter(|(_, shadow)| wanted(shadow));
        let topics: Vec<_> = topics.map(|(topic, shadow)| (topic.clone(), shadow.clone())).collect();
        (!topics.is_empty()).then_some(topics)
    }

    async fn run(self: Arc<Self>, node: Arc<Node>) {
        tokio::join!(
            self.run_tasks(&node),
            pull::run(&node, &self),
            promotion::run(&node, &self),
            failback::steps::run(&node, &self)
        );
    }
}

pub(crate) fn add_services(node: &Arc<Node>, services: &mut Services) {
    services.answer(node, survey::answer);
    services.answer(node, offset_sync::answer);
    services.answer(node, verify::answer);
    services.answer(node, failback::errand::answer);
}

/// Runs for ever.
pub(crate) async fn run(node: &Arc<Node>) {
    let node = node.clone();
    let all = async move { tokio::join!(run_links(&node), lanes::follow(&node), handover::complete_all(&node)) };
    // A task of its own, since a pass may walk every partition.
    if let Err(Ok(panic)) = AbortOnDropHandle::new(tokio::spawn(all)).await.map_err(JoinError::try_into_panic) {
        std::panic::resume_unwind(panic);
    }
}

async fn run_links(node: &Arc<Node>) {
    let mut images = node.metadata.watch();
    let mut tasks: Vec<(Arc<Running>, AbortOnDropHandle<()>)> = Vec::new();
    loop {
        let image = images.borrow_and_update().clone();
        node.links.running.lock().retain(|name, _| node.metadata.image().shadows().link(name).is_some());
        let wanted: Vec<_> = image.shadows().links().filter_map(|link| Running::of(node, link.name())).collect();
        tasks.retain(|(running, _)| wanted.iter().any(|wanted| Arc::ptr_eq(wanted, running)));
        for wanted in wanted {
            if !tasks.iter().any(|(running, _)| Arc::ptr_eq(&wanted, running)) {
                tasks.push((wanted.clone(), AbortOnDropHandle::new(tokio::spawn(wanted.run(node.clone())))));
            }
        }
        if images.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

/// The topics that are, or were, the link's copies.
pub(crate) fn topics_of<'a>(
    image: &'a Image,
    link: &'a str,
) -> impl Iterator<Item = (&'a Arc<Topic>, &'a Arc<ShadowTopic>)> {
    let shadows = image.shadows().topics().filter(move |shadow| shadow.link == link);
    shadows.filter_map(|shadow| Some((image.topic_by_id(shadow.id.get())?, shadow)))
}

/// The one of them that has this name.
fn topic_named(image: &Image, link: &str, name: &str) -> Option<LinkedTopic> {
    let topic = image.topic(name)?;
    let shadow = image.shadows().topic(topic.id).filter(|shadow| shadow.link == link)?;
    Some((topic.clone(), shadow.clone()))
}

/// Endless delays, short at first.
fn polls() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(POLL_FIRST), |delay| Some((*delay * 3 / 2).min(POLL_MAX)))
}

/// Waits until `condition`, which rests on the metadata, on who leads or on which partitions are copies, gives a value.
async fn until<T>(node: &Node, mut condition: impl FnMut() -> Option<T>) -> T {
    let (mut images, mut aligned) = (node.metadata.watch(), node.links.aligned.subscribe());
    let mut groups = node.mesh.watch();
    images.mark_unchanged();
    loop {
        if let Some(value) = condition() {
            return value;
        }
        tokio::select! {
            Ok(()) = images.changed() => {}
            Ok(()) = aligned.changed() => {}
            Ok(()) = groups.changed() => {}
            () = tokio::time::sleep(LOOK_AGAIN) => {}
        }
    }
}
