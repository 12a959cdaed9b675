//! The node's transaction coordinator: it sends each request to the machine that holds its id, and does their chores.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::messages::describe_transactions_response::TransactionState;
use anabranch_protocol::messages::list_transactions_response::TransactionState as Listed;
use anabranch_protocol::{ErrorCode, ProducerId};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{MissedTickBehavior, interval};

use super::machine::{Courier, End, Filter, Init, Refusal, Renewed, TransactionMachine};
use super::markers::{Delivery, Routes};
use super::{Place, Protocol, Rules, Verdicts};
use crate::coordinator::{Coordinator, Limits, Reply, TopicJournal};
use crate::lane::Incarnation;
use crate::metadata::{Image, TRANSACTIONS_TOPIC};
use crate::node::Node;
use crate::partitions::Partitions;

const LIMITS: Limits = Limits {
    write_wait_max: Duration::from_secs(10),
    load_wait_max: Duration::from_secs(2),
    state_bytes_max: 512 << 20,
};

pub(crate) struct Transactions {
    pub(super) coordinator: Coordinator<TransactionMachine>,
    pub(super) routes: Arc<Routes>,
    deliveries: Mutex<mpsc::UnboundedReceiver<Delivery>>,
}

impl Transactions {
    pub(crate) fn new(image: watch::Receiver<Arc<Image>>, partitions: Arc<Partitions>) -> Self {
        let settings = image.borrow().settings().clone();
        let rules = Rules {
            timeout_ms_max: settings.transaction_max_timeout_ms,
            id_expiration_ms: settings.transactional_id_expiration_ms.into(),
        };
        let journal = TopicJournal { topic: TRANSACTIONS_TOPIC, image: image.clone(), partitions: partitions.clone() };
        let (deliveries, due) = mpsc::unbounded_channel();
        let routes = Arc::new(Routes { image, partitions, deliveries, attempts: 0.into() });
        let courier: Courier = Arc::new({
            let routes = routes.clone();
            move |ending, step| routes.send(ending, step)
        });
        let new_machine = move || TransactionMachine::new(rules, courier.clone());
        Self { coordinator: Coordinator::new(Arc::new(journal), LIMITS, new_machine), routes, deliveries: due.into() }
    }

    pub(crate) async fn init(
        &self,
        node: &Node,
        id: &str,
        timeout_ms: i32,
        believed: Option<Incarnation>,
    ) -> Result<Incarnation, ErrorCode> {
        let (id, init) = (named(id)?, Init { timeout_ms, believed });
        let ask = |unused_id| {
            let key = id.to_owned();
            self.coordinator.run(id, move |machine, step| machine.init(&key, init, unused_id, step))
        };
        with_id_if_needed(node, ask).await
    }

    /// Gives who the producer is from now on.
    pub(crate) async fn end(
        &self,
        node: &Node,
        id: &str,
        producer: Incarnation,
        commits: bool,
        protocol: Protocol,
    ) -> Result<Incarnation, ErrorCode> {
        let (id, end) = (named(id)?, End { producer, commits, protocol });
        let ask = |unused_id| {
            let key = id.to_owned();
            self.coordinator
                .run_deferred(id, move |machine, step, reply| machine.end(&key, end, unused_id, reply, step))
        };
        with_id_if_needed(node, ask).await
    }

    /// Each of `places` must exist.
    pub(crate) async fn add(&self, id: &str, producer: Incarnation, places: Vec<Place>) -> Result<(), ErrorCode> {
        let key = named(id)?.to_owned();
        self.coordinator.run(id, move |machine, step| machine.add(&key, producer, Protocol::Old, &places, step)).await?
    }

    /// Says for each of `places` whether the producer may write there. In the new protocol, asking adds them.
    pub(crate) async fn admit(
        &self,
        id: &str,
        producer: Incarnation,
        protocol: Protocol,
        places: Vec<Place>,
    ) -> Result<Verdicts, ErrorCode> {
        let key = named(id)?.to_owned();
        self.coordinator.run(id, move |machine, step| machine.admit(&key, producer, protocol, &places, step)).await?
    }

    /// No id may occur twice.
    pub(crate) async fn describe(&self, ids: Vec<String>) -> Vec<Result<TransactionState, ErrorCode>> {
        let described = self.coordinator.run_each(
            ids,
            |id| id,
            |machine, _, ids| ids.iter().map(|id| machine.describe(named(id)?)).collect(),
        );
        described.await.into_iter().map(Result::flatten).collect()
    }

    /// The ids that this node coordinates. It fails rather than leave out those that are still loading.
    pub(crate) async fn list(&self, filter: Filter) -> Result<Vec<Listed>, ErrorCode> {
        let filter = Arc::new(filter);
        self.coordinator.gather(move |machine, step| machine.list(&filter, step.now.unix_ms)).await
    }

    /// Writes markers, aborts overdue transactions and forgets idle ids, until it is dropped.
    pub(crate) async fn tend(&self, node: &Node) {
        let every = |period_ms: u32| {
            let mut ticks = interval(Duration::from_millis(period_ms.into()));
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        };
        let mut aborts = every(node.settings().transaction_abort_interval_ms);
        let mut removals = every(node.settings().transaction_remove_interval_ms);
        let (mut due, mut underway) = (self.deliveries.lock().await, FuturesUnordered::new());
        let abort_overdue = || drop(self.coordinator.run_everywhere(TransactionMachine::abort_overdue));
        // A machine resumes its endings when it is loaded.
        let mut following = pin!(self.coordinator.follow(node.partitions.changes(), abort_overdue));
        loop {
            // Nobody waits for these: what fails is done again at a later tick or attempt.
            tokio::select! {
                never = &mut following => match never {},
                Some(delivery) = due.recv() => underway.push(delivery.complete(node)),
                Some((ending, is_done)) = underway.next() => {
                    let id = ending.id.clone();
                    drop(self.coordinator.run(&id, move |machine, step| machine.report(&ending, is_done, step)));
                }
                _ = aborts.tick() => abort_overdue(),
                _ = removals.tick() => drop(self.coordinator.run_everywhere(|machine, step| machine.expire(step))),
            }
        }
    }
}

async fn with_id_if_needed(
    node: &Node,
    ask: impl Fn(Option<ProducerId>) -> Reply<Renewed>,
) -> Result<Incarnation, ErrorCode> {
    let mut unused_id = None;
    loop {
        match ask(unused_id).await? {
            Ok(producer) => return Ok(producer),
            Err(Refusal::Code(code)) => return Err(code),
            Err(Refusal::NeedsId) => unused_id = Some(node.producer_ids.take(&node.metadata).await?),
        }
    }
}

fn named(id: &str) -> Result<&str, ErrorCode> {
    if id.is_empty() { Err(ErrorCode::INVALID_REQUEST) } else { Ok(id) }
}
