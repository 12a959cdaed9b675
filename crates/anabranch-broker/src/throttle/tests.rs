//! Clients that send as fast as they are let, under a simulated clock.

use std::time::{Duration, Instant};

use anabranch_protocol::ApiKey;

use super::ledger::ACCOUNTS_MAX;
use super::*;
use crate::config::Settings;

const SECOND: Duration = Duration::from_secs(1);
const NODE_IN: &str = "kafka_throughput_limit_node_in_bps";
const NODE_OUT: &str = "kafka_throughput_limit_node_out_bps";

/// As `user/client-id`, with `*` for the default and nothing for an absent part.
fn entity(text: &str) -> Entity<'static> {
    let name = |text: &str| match text {
        "" => Name::Absent,
        "*" => Name::Default,
        name => Name::Given(name.to_owned().into()),
    };
    let (user, client_id) = text.split_once('/').unwrap();
    Entity { user: name(user), client_id: name(client_id) }
}

struct Bench {
    ledger: Ledger,
    settings: Settings,
    quotas: Quotas,
    now: Instant,
}

impl Bench {
    fn new(settings: &[(&str, &str)]) -> Self {
        let settings = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let settings = Settings::default().with_overrides(&settings, &Default::default());
        Self { ledger: Ledger::default(), settings, quotas: Quotas::default(), now: Instant::now() }
    }

    fn limit_producers(&mut self, who: &str, rate: f64) {
        self.quotas.set(entity(who), Rates([Some(rate), None, None]));
    }

    fn meter(&self, key: ApiKey, who: &str) -> Option<Meter> {
        let (user, client_id) = who.split_once('/').unwrap();
        Meter::new(&self.ledger, &self.settings, &self.quotas, key, Some(user), client_id)
    }

    /// The delay in milliseconds that a new connection gets for producing `bytes`.
    fn produce(&self, who: &str, bytes: usize) -> u128 {
        let (meter, mut holds) = (self.meter(ApiKey::PRODUCE, who).unwrap(), Holds::default());
        meter.charge(&self.ledger, &mut holds, Usage::RequestBytes(bytes), self.now);
        meter.delay(holds, self.now).as_millis()
    }

    /// The bytes that each of some connections moves in a minute, after a minute to settle.
    fn race(&mut self, key: ApiKey, connections: usize, mut usage: impl FnMut(&Self, &Meter) -> Usage) -> Vec<usize> {
        let (start, meter) = (self.now, self.meter(key, "a/x").unwrap());
        let mut racers = vec![(start, Holds::default(), 0); connections];
        while self.now < start + 120 * SECOND {
            let (next, holds, moved) = racers.iter_mut().min_by_key(|racer| racer.0).unwrap();
            self.now = *next;
            let usage = usage(self, &meter);
            meter.charge(&self.ledger, holds, usage, self.now);
            *next += meter.delay(*holds, self.now) + Duration::from_micros(100);
            if let (Usage::RequestBytes(bytes) | Usage::ResponseBytes(bytes), true) =
                (usage, self.now >= start + 60 * SECOND)
            {
                *moved += bytes;
            }
        }
        racers.into_iter().map(|racer| racer.2).collect()
    }
}

fn assert_near(bytes: usize, expected: usize, percent: usize) {
    assert!(bytes.abs_diff(expected) <= expected * percent / 100, "{bytes} is not near {expected}");
}

#[test]
fn the_most_specific_entity_that_has_a_key_decides_it() {
    let strongest_first = ["a/x", "a/*", "a/", "*/x", "*/*", "*/", "/x", "/*"];
    let mut bench = Bench::new(&[]);
    bench.quotas.set(entity("b/x"), Rates([Some(99.0); 3]));
    for (rank, who) in strongest_first.into_iter().enumerate().rev() {
        bench.quotas.set(entity(who), Rates([Some(rank as f64), (who == "/*").then_some(50.0), None]));
        let values = bench.quotas.binding("a", "x").map(|binding| binding.map(|it| it.value));
        assert_eq!(values, [Some(rank as f64), Some(50.0), None]);
    }
}

#[test]
fn a_quota_is_shared_across_the_part_that_its_entity_lacks() {
    for (who, sharers) in [("a/", "a/y"), ("*/", "a/y"), ("/x", "b/x"), ("/*", "b/x"), ("*/*", ""), ("a/*", "")] {
        let mut bench = Bench::new(&[]);
        bench.limit_producers(who, 1000.0);
        assert_eq!(bench.produce("a/x", 2500), 2000);
        let delayed: Vec<_> = ["a/y", "b/x", "b/y"].into_iter().filter(|other| bench.produce(other, 1) > 0).collect();
        assert_eq!(delayed.concat(), sharers, "{who}");
    }
}

#[test]
fn producers_get_their_limit_and_share_it_evenly() {
    let mut random = fastrand::Rng::with_seed(5);
    for connections in [1, 3, 40] {
        let (node, mut client) = (Bench::new(&[(NODE_IN, "1000000")]), Bench::new(&[]));
        client.limit_producers("a/", 1e6);
        for mut bench in [node, client] {
            let moved = bench.race(ApiKey::PRODUCE, connections, |_, _| Usage::RequestBytes(random.usize(1..20_000)));
            assert_near(moved.iter().sum(), 60_000_000, 1);
            moved.iter().for_each(|&bytes| assert_near(bytes, 60_000_000 / connections, 25));
        }
    }
}

#[test]
fn a_producer_that_connects_anew_for_each_request_gains_one_longest_delay_and_no_more() {
    let mut bench = Bench::new(&[]);
    bench.limit_producers("a/", 1000.0);
    let (meter, mut now) = (bench.meter(ApiKey::PRODUCE, "a/x").unwrap(), bench.now);
    for _ in 0..100 {
        let mut holds = Holds::default();
        meter.carry_over(&bench.ledger, &mut holds, now);
        now += meter.delay(holds, now);
        meter.charge(&bench.ledger, &mut holds, Usage::RequestBytes(1000), now);
    }
    // 99 seconds' worth came before the last request, of which the burst and 30 seconds' are not waited for.
    assert_eq!((now - bench.now).as_secs(), 68);
}

#[test]
fn a_thousand_consumers_with_a_backlog_stay_within_the_limit() {
    let greedy = |bench: &Bench, meter: &Meter| Usage::ResponseBytes(meter.fetch_bytes_max(&bench.ledger, bench.now));
    for connections in [1, 1000] {
        let moved = Bench::new(&[(NODE_OUT, "1000000")]).race(ApiKey::FETCH, connections, greedy);
        assert_near(moved.iter().sum(), 60_000_000, 10);
    }
}

#[test]
fn a_delay_is_capped_and_a_higher_quota_pays_the_debt_off() {
    let mut bench = Bench::new(&[]);
    bench.limit_producers("a/", 10.0);
    assert_eq!(bench.produce("a/x", 1 << 30), 30_000);
    bench.now += 50 * SECOND;
    assert_eq!(bench.produce("a/x", 0), 10_000);
    bench.limit_producers("a/", 100.0);
    assert_eq!(bench.produce("a/x", 0), 1000);
}

#[test]
fn the_least_and_the_greatest_quotas_are_sound() {
    for (percentage, expected) in [(1e-300, 30 * SECOND), (f64::MAX, Duration::ZERO)] {
        let (mut bench, mut holds) = (Bench::new(&[]), Holds::default());
        bench.quotas.set(entity("a/"), Rates([None, None, Some(percentage)]));
        let meter = bench.meter(ApiKey::METADATA, "a/x").unwrap();
        meter.charge(&bench.ledger, &mut holds, Usage::ThreadTime(SECOND), bench.now);
        assert_eq!(meter.delay(holds, bench.now), expected);
    }
}

#[test]
fn of_all_65536_keys_the_nodes_limits_bind_only_the_controlled() {
    let bound = |bench: &Bench, who| {
        Vec::from_iter((i16::MIN..=i16::MAX).filter(|&key| bench.meter(ApiKey(key), who).is_some()))
    };
    assert_eq!(bound(&Bench::new(&[]), "a/x"), [0; 0]);
    assert_eq!(bound(&Bench::new(&[(NODE_OUT, "1")]), "a/x"), [0, 1]);
    let bench = Bench::new(&[
        (NODE_IN, "1"),
        ("kafka_throughput_controlled_api_keys", "metadata,describe_redpanda_roles"),
        ("kafka_throughput_control", r#"[{"client_id": "ops"}]"#),
    ]);
    assert_eq!(bound(&bench, "a/x"), [3, 15_000]);
    assert_eq!(bound(&bench, "a/ops"), [0; 0]);
}

#[test]
fn a_flood_of_client_ids_takes_bounded_memory_and_frees_no_debtor() {
    let mut bench = Bench::new(&[]);
    bench.limit_producers("/*", 1000.0);
    assert_eq!(bench.produce("a/debtor", 10_500), 10_000);
    for id in 0..2 * ACCOUNTS_MAX {
        assert_eq!(bench.produce(&format!("a/{id}"), 1), 0);
    }
    assert!(bench.ledger.account_count() <= ACCOUNTS_MAX);
    assert_eq!(bench.produce("a/debtor", 0), 10_000);
}
