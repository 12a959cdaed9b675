//! The client against a real broker: Anabranch in this process, or the one-node cluster at `ANABRANCH_TEST_BROKERS`.

mod admin;
mod connections;
mod consumer;
mod harness;
mod producer;
mod producer_faults;
mod proxy;
mod stored;
mod transactions;
