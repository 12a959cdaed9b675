//! A Kafka-compatible broker that runs in its own process or inside yours.
