//! Writes the queue to the audit topic.
//!
//! **Invariant:** an event leaves the queue only once it is synced, or, when the node stops, printed in its log.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::batch::BatchBuilder;
use anabranch_protocol::{Compression, ErrorCode};
use bytes::Bytes;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::queue::Entry;
use super::{event, forwarding};
use crate::clock;
use crate::config::AUDIT_TOPIC;
use crate::metadata::{Configs, Draft, Topic};
use crate::node::Node;

/// Between two writes, so that events share syncs and repeats merge.
const PAUSE: Duration = Duration::from_millis(100);
const BATCH_BYTES_MAX: usize = 256 << 10;
/// It outlasts an election.
const LEADER_WAIT_MAX: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error("the disk is full")]
    DiskFull,
    #[error("{0}")]
    Refused(ErrorCode),
    #[error(transparent)]
    Unencodable(#[from] std::io::Error),
}

/// Runs `serving`, and returns once it has and all its events are written.
pub(crate) async fn write_while(node: &Node, serving: impl Future<Output = ()>) {
    let served = CancellationToken::new();
    let mut writer = Writer { node, unwritten: VecDeque::new(), is_on: false, is_configured: false };
    // Before any request can be recorded.
    writer.turn(node.settings().audit_enabled);
    let serving = async {
        serving.await;
        served.cancel();
    };
    tokio::join!(serving, writer.run(&served));
}

struct Writer<'a> {
    node: &'a Node,
    unwritten: VecDeque<Entry>,
    /// As the last event of the lifecycle has it.
    is_on: bool,
    /// Whether the topic has been given the retention that this node was started with.
    is_configured: bool,
}

impl Writer<'_> {
    async fn run(&mut self, served: &CancellationToken) {
        let (audit, mut images, mut is_failing) = (&self.node.audit, self.node.metadata.watch(), false);
        while !served.is_cancelled() {
            self.turn(self.node.settings().audit_enabled);
            let written = self.write(false).await;
            match (is_failing, &written) {
                (false, Err(cause)) => tracing::error!(%cause, "cannot write the audit log: its events wait in memory"),
                (true, Ok(())) => tracing::info!("the audit log is written again"),
                _ => {}
            }
            is_failing = written.is_err();
            let wait = async {
                tokio::time::sleep(PAUSE).await;
                if audit.queued_bytes() == 0 {
                    tokio::select! {
                        () = audit.queued.notified() => {}
                        Ok(()) = images.changed() => {}
                    }
                }
            };
            served.run_until_cancelled(wait).await;
        }
        self.finish().await;
    }

    async fn finish(&mut self) {
        self.turn(false);
        let last = {
            let mut queue = self.node.audit.queue.lock();
            queue.close();
            queue.take()
        };
        self.unwritten.extend(last);
        if self.unwritten.is_empty() {
            return;
        }
        if let Err(cause) = self.write(true).await {
            for entry in &self.unwritten {
                tracing::error!(%cause, event = event::stamped(entry), "an audit event could not be written");
            }
        }
    }

    fn turn(&mut self, on: bool) {
        if std::mem::replace(&mut self.is_on, on) != on {
            let event = event::lifecycle(self.node.id, on);
            // Merging is what bounds these.
            self.node.audit.queue.lock().push(vec![event], true, usize::MAX, clock::unix_ms());
        }
    }

    async fn write(&mut self, last: bool) -> Result<(), WriteError> {
        let Node { audit, metadata, .. } = self.node;
        if self.unwritten.is_empty() {
            self.unwritten = audit.queue.lock().take().into();
        }
        // An audit log that is no longer written still gets a new retention.
        if self.unwritten.is_empty() && metadata.image().topic(AUDIT_TOPIC).is_none() {
            return Ok(());
        }
        let topic = self.topic().await.map_err(WriteError::Refused)?;
        while !self.unwritten.is_empty() {
            let mut batch = BatchBuilder::new();
            for entry in &self.unwritten {
                batch.push(entry.first_ms, None, Some(event::stamped(entry).as_bytes()), &[]);
                if batch.len() >= BATCH_BYTES_MAX {
                    break;
                }
            }
            let count = batch.record_count() as usize;
            let batch = batch.finish(Compression::None, None)?.freeze().into_bytes();
            self.store(&topic, batch, last).await?;
            let mut queue = audit.queue.lock();
            for entry in self.unwritten.drain(..count) {
                queue.release(&entry);
                audit.metrics.written.inc_by(entry.count);
            }
        }
        Ok(())
    }

    async fn store(&self, topic: &Topic, batch: Bytes, last: bool) -> Result<(), WriteError> {
        let deadline = Instant::now() + LEADER_WAIT_MAX;
        loop {
            match forwarding::store(self.node, topic, batch.clone(), last).await {
                Err(ErrorCode::NOT_LEADER_OR_FOLLOWER) if Instant::now() < deadline => tokio::time::sleep(PAUSE).await,
                Err(ErrorCode::KAFKA_STORAGE_ERROR) => return Err(WriteError::DiskFull),
                outcome => return outcome.map_err(WriteError::Refused),
            }
        }
    }

    async fn topic(&mut self) -> Result<Arc<Topic>, ErrorCode> {
        if !self.is_configured {
            self.node.change_metadata(configure).await?;
            self.is_configured = true;
        }
        self.node.metadata.image().topic(AUDIT_TOPIC).cloned().ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }
}

/// The topic inherits nothing that could delete its records, since clients can change what topics inherit.
fn configure(draft: &mut Draft) {
    let settings = draft.settings();
    let configs = Configs::from([
        ("cleanup.policy".into(), "delete".into()),
        ("retention.ms".into(), settings.audit_retention_ms.to_string()),
        ("retention.bytes".into(), settings.audit_retention_bytes.to_string()),
        ("message.timestamp.type".into(), "CreateTime".into()),
        ("write.caching".into(), "false".into()),
    ]);
    match draft.topic(AUDIT_TOPIC).cloned() {
        Some(topic) if topic.configs == configs => {}
        Some(topic) => draft.set_topic_configs(&topic, configs),
        None => {
            draft.create_topic(AUDIT_TOPIC, 1, configs);
        }
    }
}
