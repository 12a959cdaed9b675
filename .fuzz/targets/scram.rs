//! The two messages that a SCRAM client sends, which the broker reads before it knows who that is.
#![no_main]

#[allow(dead_code, reason = "the broker uses the rest")]
#[path = "../../crates/anabranch-broker/src/login/scram_messages.rs"]
mod scram_messages;

use scram_messages::{ClientFinal, ClientFirst};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    _ = ClientFirst::parse(data);
    _ = ClientFinal::parse(data);
});
