//! This client's part in the fault harness: it carries out the orders on stdin, and says on stdout how each ended.
//!
//! `compat/faults/clients.py` defines the orders.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::time::Duration;

use anabranch_client::consumer::{Chunks, CommitHandle, Consumer, Position};
use anabranch_client::producer::{Delivery, DeliveryError, Producer, Record, TransactionError, TransactionalProducer};
use anabranch_client::{Client, TopicPartition};
use tokio::sync::mpsc;

const POLL_WAIT: Duration = Duration::from_millis(250);

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

enum Actor {
    New,
    Producer(Producer),
    Transactor(TransactionalProducer),
    Reader(Box<Reader>),
}

struct Reader {
    consumer: Consumer,
    chunks: Chunks,
    /// Where each partition that was read since the last commit goes on.
    positions: BTreeMap<String, (i64, CommitHandle)>,
}

#[tokio::main(worker_threads = 1)]
async fn main() -> Fallible<()> {
    let mut actors = HashMap::new();
    // Only the main thread waits for stdin.
    for line in std::io::stdin().lines() {
        let line = line?;
        let (name, order) = line.split_once(' ').ok_or("an order starts with its actor")?;
        let orders = actors.entry(name.to_owned()).or_insert_with(|| {
            let (orders, inbox) = mpsc::channel(1);
            tokio::spawn(act(name.to_owned(), inbox));
            orders
        });
        orders.send(order.to_owned()).await?;
    }
    Ok(())
}

async fn act(name: String, mut orders: mpsc::Receiver<String>) {
    let mut actor = Actor::New;
    while let Some(order) = orders.recv().await {
        let words: Vec<_> = order.split(' ').collect();
        let answer = obey(&mut actor, &words).await.unwrap_or_else(|error| format!("failed # {error}"));
        println!("{name} {}", answer.replace('\n', " "));
    }
}

async fn obey(actor: &mut Actor, order: &[&str]) -> Fallible<String> {
    *actor = match (order, &mut *actor) {
        (["producer", settings @ ..], _) => Actor::Producer(client(settings).await?.producer().build()?),
        (["transactor", settings @ ..], _) => {
            Actor::Transactor(client(settings).await?.producer().build_transactional()?)
        }
        (["member", topics, settings @ ..], _) => {
            reader(client(settings).await?.consumer().subscribe(topics.split(',')).build()?)
        }
        (["reader", partitions, settings @ ..], _) => {
            let partitions = partitions.split(',').map(partition).collect::<Fallible<Vec<_>>>()?;
            reader(client(settings).await?.consumer().assign(partitions).start_at(Position::Start).build()?)
        }
        (["send", records @ ..], Actor::Producer(producer)) => return send(producer, records).await,
        (["transact", ending, "-", records @ ..], Actor::Transactor(producer)) => {
            return transact(producer, *ending == "commit", records).await;
        }
        (["poll"], Actor::Reader(reader)) => return reader.poll().await,
        (["commit"], Actor::Reader(reader)) => return Ok(reader.commit().await),
        _ => return Err(format!("cannot {order:?}").into()),
    };
    Ok("ok".into())
}

async fn client(settings: &[&str]) -> Fallible<Client> {
    let mut builder = Client::builder();
    for setting in settings {
        let (key, value) = setting.split_once('=').ok_or("a setting is KEY=VALUE")?;
        builder = builder.set(key, value)?;
    }
    Ok(builder.build().await?)
}

fn reader(consumer: Consumer) -> Actor {
    Actor::Reader(Box::new(Reader { chunks: consumer.chunks(), consumer, positions: BTreeMap::new() }))
}

fn partition(word: &str) -> Fallible<TopicPartition> {
    let (topic, index) = word.split_once(':').ok_or("a partition is TOPIC:INDEX")?;
    Ok(TopicPartition::new(topic, index.parse()?))
}

fn record(word: &str) -> Fallible<Record<'_, &str, String>> {
    let [topic, index, key, bytes] = word.split(':').collect::<Vec<_>>()[..] else {
        return Err("a record is TOPIC:INDEX:KEY:BYTES".into());
    };
    Ok(Record::to(topic).partition(index.parse()?).key(key).value("v".repeat(bytes.parse()?)))
}

async fn send(producer: &Producer, records: &[&str]) -> Fallible<String> {
    let mut taken = Vec::new();
    for word in records {
        let record = record(word)?;
        taken.push(producer.send(record).await);
    }
    Ok(fates(taken.into_iter().map(|taken| taken.map_err(|error| error.to_string())).collect()).await)
}

async fn fates(taken: Vec<Result<Delivery, String>>) -> String {
    let (mut words, mut cause) = (Vec::new(), String::new());
    for delivery in taken {
        let (fate, error) = match delivery {
            Err(error) => ("failed".into(), Some(error)),
            Ok(delivery) => match delivery.await {
                Ok(receipt) => (receipt.offset().map_or(-1, |offset| offset.0).to_string(), None),
                Err(error @ DeliveryError::Failed { .. }) => ("failed".into(), Some(error.to_string())),
                Err(error) => ("unknown".into(), Some(error.to_string())),
            },
        };
        words.push(fate);
        cause = error.unwrap_or(cause);
    }
    format!("ok {} # {cause}", words.join(" "))
}

async fn transact(producer: &mut TransactionalProducer, commits: bool, records: &[&str]) -> Fallible<String> {
    let transaction = producer.begin().await?;
    let mut taken = Vec::new();
    for word in records {
        let record = record(word)?;
        taken.push(Ok(transaction.send(record).await?));
    }
    if !commits {
        fates(taken).await; // Else the records would not get as far as the log.
        transaction.abort().await?;
        return Ok("failed".into());
    }
    match transaction.commit().await {
        Ok(()) => Ok(fates(taken).await),
        Err(error @ TransactionError::OutcomeUnknown { .. }) => Ok(format!("unknown # {error}")),
        Err(error) => Err(error.into()),
    }
}

impl Reader {
    async fn poll(&mut self) -> Fallible<String> {
        let (mut words, deadline) = (Vec::new(), tokio::time::Instant::now() + POLL_WAIT);
        while let Ok(chunk) = tokio::time::timeout_at(deadline, self.chunks.next()).await {
            let chunk = match chunk.ok_or("the consumer has stopped")? {
                Ok(chunk) => chunk,
                Err(error) => return Ok(format!("ok {} # {error}", words.join(" "))),
            };
            let partition = format!("{}:{}", chunk.partition().topic(), chunk.partition().partition());
            for record in &chunk {
                words.push(format!("{partition}:{}:{}", record.offset(), record.key_as::<String>()?));
            }
            self.positions.insert(partition, (chunk.next_offset().0, chunk.commit_handle()));
        }
        Ok(format!("ok {}", words.join(" ")))
    }

    async fn commit(&mut self) -> String {
        let mut words = Vec::new();
        for (partition, (offset, handle)) in std::mem::take(&mut self.positions) {
            handle.commit();
            words.push(format!("{partition}:{offset}"));
        }
        match self.consumer.commit().await {
            Ok(()) => format!("ok {}", words.join(" ")),
            Err(error) => format!("unknown {} # {error}", words.join(" ")),
        }
    }
}
