//! Writes typed orders and reads them back in a group, on a broker that runs inside this program.
//!
//! `cargo run --example orders`

use anabranch_broker::{Broker, Config};
use anabranch_client::admin::NewTopic;
use anabranch_client::consumer::{Position, Reset};
use anabranch_client::producer::Record;
use anabranch_client::{Client, Compression, Json};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
struct Order {
    item: String,
    cents: u64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = Broker::start(Config::temporary()?).await?;
    let client = Client::connect(&broker.kafka_addr().to_string()).await?;
    client.admin().create_topic(NewTopic::new("orders").partitions(3)).await?;

    let producer = client.producer().compression(Compression::Zstd).build()?;
    for (customer, item, cents) in [("c-1", "kettle", 2500), ("c-2", "teapot", 1800), ("c-1", "tea", 400)] {
        let order = Order { item: item.to_owned(), cents };
        producer.send(Record::to("orders").key(customer).value(Json(order))).await?;
    }
    producer.send(Record::to("orders").key("c-3").value("not an order")).await?;
    producer.flush().await?;

    let consumer = client.consumer().group("billing").subscribe(["orders"]);
    let consumer = consumer.reset(Reset::Earliest).stop_at(Position::End).build()?;
    let (mut records, mut total_cents) = (consumer.records(), 0);
    while let Some(record) = records.next().await {
        let record = record?;
        match record.value_as::<Json<Order>>() {
            Ok(Json(order)) => {
                println!("{} bought {}", record.key_as::<String>()?, order.item);
                total_cents += order.cents;
            }
            Err(error) => println!("skipped: {error}"),
        }
        record.commit();
    }
    consumer.close().await?;
    assert_eq!(total_cents, 4700);
    Ok(broker.shutdown().await?)
}
