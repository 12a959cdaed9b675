//! Tells a broker that is slow from one that hangs or is cut off, by asking the others.
//!
//! A request to the first is left its whole timeout. One to the second is given up once the cluster has given it up.

use std::sync::Weak;
use std::time::Duration;

use anabranch_protocol::NodeId;
use anabranch_protocol::messages::{MetadataRequest, MetadataResponse};
use tokio::time::{Instant, sleep, timeout};

use super::{Cluster, Shared, Topics, metadata};

/// How long a broker may be silent before another is asked about it.
const SILENCE_MAX: Duration = Duration::from_secs(1);
/// It is asked again after an eighth of the silence so far, within these bounds.
const INTERVAL_MIN: Duration = Duration::from_millis(200);
const INTERVAL_MAX: Duration = Duration::from_secs(5);
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(1);
/// A broker that lists only itself may be the one that is cut off.
const WITNESSES_MIN: usize = 2;

/// Resolves once the cluster no longer lists `node`, which from `hold` on has had time to answer.
pub(super) async fn given_up(cluster: &Weak<Shared>, node: NodeId, hold: Duration) {
    let began = Instant::now();
    sleep(SILENCE_MAX + hold.min(SILENCE_MAX)).await;
    while !Box::pin(is_unlisted(cluster, node)).await.unwrap_or(false) {
        sleep((began.elapsed() / 8).clamp(INTERVAL_MIN, INTERVAL_MAX)).await;
    }
}

async fn is_unlisted(cluster: &Weak<Shared>, node: NodeId) -> Option<bool> {
    let cluster = Cluster(cluster.upgrade()?);
    let others: Vec<_> = cluster.0.addresses.lock().keys().copied().filter(|&other| other != node).collect();
    let witness =
        cluster.shared_link(fastrand::choice(others.iter().copied()).filter(|_| others.len() >= WITNESSES_MIN)?);
    let ask = async {
        let connection = witness.connection_unwatched().await.ok()?;
        let request = Topics::Named(&[]).request();
        let version = connection.version::<MetadataRequest>(metadata::VERSIONS).ok()?;
        connection.send(version, &request, Duration::ZERO).await.ok()
    };
    let MetadataResponse { brokers, .. } = timeout(ANSWER_WAIT_MAX, ask).await.ok()??;
    Some(brokers.len() >= WITNESSES_MIN && brokers.iter().all(|broker| broker.node_id != node))
}
