//! Copies one topic to another in capitals, each record exactly once, until this program's input ends. Any number of
//! copies can run, be killed and start again, each with a `transactional.id` of its own.
//!
//! ```sh
//! cargo run --example exactly_once -- localhost:9092 quiet loud group.id=shouters transactional.id=shouter-1
//! ```

use std::error::Error;

use anabranch_client::Client;
use anabranch_client::consumer::{Chunks, Consumer, Isolation, Reset};
use anabranch_client::producer::{Record, TransactionError, TransactionalProducer};

/// A record that can never be written would else be tried for ever.
const FAILURES_IN_A_ROW_MAX: u32 = 20;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [brokers, input, output, settings @ ..] = &arguments[..] else {
        return Err("usage: exactly_once BROKERS INPUT OUTPUT KEY=VALUE...".into());
    };
    let mut builder = Client::builder().bootstrap(brokers);
    for setting in settings {
        let (key, value) = setting.split_once('=').ok_or("a setting is KEY=VALUE")?;
        builder = builder.set(key, value)?;
    }
    let client = builder.connect().await?;
    let producer = client.producer().build_transactional()?;
    let consumer = client.consumer().subscribe([input]).reset(Reset::Earliest).isolation(Isolation::ReadCommitted);
    let consumer = consumer.build()?;

    // Closing lets the transaction in hand finish, and ends the stream.
    let (closer, runtime) = (consumer.clone(), tokio::runtime::Handle::current());
    std::thread::spawn(move || {
        _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        runtime.block_on(closer.close())
    });
    let outcome = shout(&consumer, producer, output).await;
    consumer.close().await?;
    Ok(outcome?)
}

/// Works until the consumer stops.
pub(crate) async fn shout(
    consumer: &Consumer,
    mut producer: TransactionalProducer,
    output: &str,
) -> Result<(), TransactionError> {
    let (mut chunks, mut failures) = (consumer.chunks(), 0);
    loop {
        match shout_a_chunk(&mut chunks, &mut producer, output).await {
            Ok(true) => failures = 0,
            Ok(false) => return Ok(()),
            Err(error) if error.is_fatal() || failures == FAILURES_IN_A_ROW_MAX => return Err(error),
            // What was not committed comes through the stream again, here or at its next owner.
            Err(error) => {
                eprintln!("{error}");
                failures += 1;
            }
        }
    }
}

/// Returns whether the stream goes on.
async fn shout_a_chunk(
    chunks: &mut Chunks,
    producer: &mut TransactionalProducer,
    output: &str,
) -> Result<bool, TransactionError> {
    // First, so that nothing can fail between reading a chunk and making it part of the transaction.
    let transaction = producer.begin().await?;
    let chunk = loop {
        match chunks.next().await {
            Some(Ok(chunk)) => break chunk,
            Some(Err(error)) => eprintln!("{error}"),
            None => return Ok(false),
        }
    };
    transaction.consume(chunk.commit_handle())?;
    for record in &chunk {
        let loud = record.value().map(<[u8]>::to_ascii_uppercase);
        transaction.send(Record::to(output).key(record.key()).value(loud)).await?;
    }
    transaction.commit().await.map(|()| true)
}
