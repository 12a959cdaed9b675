//! Sends each line of stdin to a topic of any Kafka cluster, with the usual `key=value` settings.
//!
//! `seq 5 | cargo run --example send_lines -- numbers bootstrap.servers=localhost:9092 compression.type=lz4`

use std::error::Error;
use std::process::ExitCode;

use anabranch_client::Client;
use anabranch_client::producer::Record;

const USAGE: &str = "usage: send_lines TOPIC bootstrap.servers=HOST:PORT [KEY=VALUE]...";

async fn send_lines() -> Result<u64, Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let topic = arguments.next().ok_or(USAGE)?;
    let mut builder = Client::builder();
    for setting in arguments {
        let (key, value) = setting.split_once('=').ok_or(USAGE)?;
        builder = builder.set(key, value)?;
    }
    let producer = builder.connect().await?.producer().build()?;
    // Only the main thread waits for stdin; the producer's tasks run on the others.
    for line in std::io::stdin().lines() {
        producer.send(Record::to(&topic).value(line?)).await?;
    }
    producer.flush().await?;
    Ok(producer.counters().records_delivered)
}

#[tokio::main]
async fn main() -> ExitCode {
    match send_lines().await {
        Ok(count) => println!("sent {count} records"),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
