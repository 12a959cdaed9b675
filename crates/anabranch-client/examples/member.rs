//! A member of a group that gives each partition a task of its own, and prints what happens until its input ends.
//!
//! ```sh
//! cargo run --example member -- bootstrap.servers=localhost:9092 group.id=billing auto.offset.reset=earliest orders
//! ```
//!
//! An argument with `=` is a setting. Any other is a topic, or a pattern if it starts with `^`.

use std::error::Error;

use anabranch_client::Client;
use anabranch_client::consumer::PartitionStream;
use tokio::task::JoinSet;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (mut builder, mut topics) = (Client::builder(), Vec::new());
    for argument in std::env::args().skip(1) {
        match argument.split_once('=') {
            Some((key, value)) => builder = builder.set(key, value)?,
            None => topics.push(argument),
        }
    }
    let consumer = builder.connect().await?.consumer().subscribe(topics).build()?;

    let mut partitions = consumer.partitions();
    let dispatcher = tokio::spawn(async move {
        let mut workers = JoinSet::new();
        while let Some(partition) = partitions.next().await {
            while workers.try_join_next().is_some() {}
            match partition {
                Ok(stream) => _ = workers.spawn(work(stream)),
                Err(error) => println!("error {error}"),
            }
        }
        workers.join_all().await;
    });

    tokio::task::spawn_blocking(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink())).await??;
    consumer.close().await?;
    Ok(dispatcher.await?)
}

/// However long this takes, it holds up no other partition.
async fn work(mut stream: PartitionStream) {
    let partition = stream.partition().clone();
    println!("assigned {partition}");
    while let Some(chunk) = stream.next().await {
        match chunk {
            Ok(chunk) => {
                for record in &chunk {
                    let value = record.value().unwrap_or_default().escape_ascii();
                    println!("record {partition} {} {value}", record.offset());
                }
                chunk.commit();
            }
            Err(error) => println!("error {error}"),
        }
    }
    println!("revoked {partition}");
}
