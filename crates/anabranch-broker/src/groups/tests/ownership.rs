//! Seeded runs of clients of both protocols, in which no partition may ever have two owners.
//!
//! A client starts on a partition as soon as it is told to, and stops as late as it may: just before it says so. Answers
//! are lost, members come, go and fall silent, topics grow, and the broker restarts from a partly compacted log.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::transcript::Stage;
use crate::coordinator::StateMachine;

type Places = BTreeSet<String>;

#[derive(Clone, Copy, Default, PartialEq)]
enum Next {
    #[default]
    Join,
    Sync,
    Heartbeat,
    /// Says everything again, after a lost answer.
    Repeat,
    Wait,
}

#[derive(Default)]
struct Client {
    is_classic: bool,
    /// The options of its every join.
    terms: String,
    instance: String,
    next: Next,
    epoch: i32,
    owned: Places,
    assigned: Places,
    /// What it said that it owns when it last joined a classic group.
    claimed: Places,
    /// The members to assign to, if it leads.
    led: Vec<String>,
}

struct Run {
    stage: Stage,
    random: Rng,
    clients: BTreeMap<String, Client>,
    arrivals: usize,
    classic_percent: u8,
    partitions: Places,
    history: Vec<String>,
}

fn listed(places: &Places) -> String {
    places.iter().cloned().collect::<Vec<_>>().join(",")
}

fn bracketed(text: &str) -> Option<Places> {
    Some(text.split_once('[')?.1.split_once(']')?.0.split_whitespace().map(str::to_owned).collect())
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut run = Self {
            stage: Stage::new(),
            random: Rng::with_seed(seed),
            clients: BTreeMap::new(),
            arrivals: 0,
            classic_percent: [0, 50, 70, 80, 80][seed as usize % 5],
            partitions: Places::new(),
            history: vec![format!("seed {seed}")],
        };
        ["t", "t", "t", "u", "u"].into_iter().for_each(|topic| run.grow(topic));
        run.play(&format!("configure assignment.interval.ms={}", seed % 2 * 1000));
        run
    }

    fn grow(&mut self, topic: &str) {
        let count = self.partitions.iter().filter(|place| place.starts_with(topic)).count();
        self.partitions.insert(format!("{topic}/{count}"));
        self.play(&format!("topic {topic}={}", count + 1));
    }

    /// Hands classic clients the answers that they wait for, and returns the rest of the outcome.
    fn play(&mut self, command: &str) -> String {
        let outcome = self.stage.play(command);
        self.history.push(format!("{command} => {outcome}"));
        let mut rest = String::new();
        for answer in outcome.split("; ") {
            match answer.split_once(' ').filter(|(name, _)| name.starts_with('m')) {
                Some((name, answer)) => self.hear(name, answer),
                None => rest += answer,
            }
        }
        rest
    }

    fn hear(&mut self, name: &str, answer: &str) {
        let Some(client) = self.clients.get_mut(name) else { return };
        if let Some((role, generation)) = answer.split_once(" in ") {
            (client.epoch, client.next) = (generation.parse().unwrap(), Next::Sync);
            client.led = bracketed(role).into_iter().flatten().collect();
        } else if answer.starts_with("gets") {
            client.assigned = bracketed(answer).unwrap_or_default();
            client.owned.extend(client.assigned.clone());
            client.next = if client.owned == client.assigned { Next::Heartbeat } else { Next::Join };
        } else if answer == "UNKNOWN_MEMBER_ID" {
            self.clients.remove(name);
        } else if answer != "ok" {
            client.next = Next::Join;
        }
    }

    fn arrive(&mut self) {
        self.arrivals += 1;
        let (name, is_classic) = (format!("m{}", self.arrivals), self.random.u8(..100) < self.classic_percent);
        let terms = ["topics=t,u", "topics=t,u assignor=range", "regex=[tu]", "topics=t"];
        let terms = terms[if is_classic { 0 } else { self.random.usize(..4) }].to_owned();
        let instance = if is_classic { "" } else { self.random.choice(["", "instance=A", "instance=B"]).unwrap() };
        let next = if is_classic { Next::Wait } else { Next::Join };
        self.clients
            .insert(name.clone(), Client { is_classic, terms, instance: instance.into(), next, ..Client::default() });
        if is_classic { drop(self.play(&format!("join {name} topics=t,u"))) } else { self.act(&name, false) }
    }

    fn depart(&mut self, name: &str) {
        let Some(Client { is_classic, instance, .. }) = self.clients.remove(name) else { return };
        match self.random.u8(..8) {
            0 => String::new(),
            _ if is_classic => self.play(&format!("leave {name}")),
            1 | 2 if !instance.is_empty() => self.play(&format!("quit {name} {instance} epoch=-2")),
            _ => self.play(&format!("quit {name} {instance}")),
        };
    }

    fn act(&mut self, name: &str, loses_answer: bool) {
        match self.clients.get(name) {
            Some(client) if client.is_classic => self.act_classic(name),
            Some(_) => self.act_consumer(name, loses_answer),
            None => {}
        }
    }

    fn act_consumer(&mut self, name: &str, loses_answer: bool) {
        let client = self.clients.get_mut(name).unwrap();
        let lets_go = client.owned != client.assigned && self.random.bool();
        if lets_go {
            client.owned = client.assigned.clone();
        }
        let (Client { terms, instance, epoch, .. }, owned) = (&*client, listed(&client.owned));
        let command = match client.next {
            Next::Join => format!("enter {name} {instance} {terms}"),
            Next::Repeat => format!("beat {name} {instance} epoch={epoch} owns={owned} {terms} rebalance=60s"),
            _ if lets_go => format!("beat {name} {instance} epoch={epoch} owns={owned}"),
            _ => format!("beat {name} {instance} epoch={epoch}"),
        };
        let answer = self.play(&command);
        let client = self.clients.get_mut(name).unwrap();
        match answer.strip_prefix("epoch ") {
            Some(_) if loses_answer && client.next == Next::Join => {}
            Some(_) if loses_answer => client.next = Next::Repeat,
            Some(rest) => {
                (client.epoch, client.next) = (rest.split(' ').next().unwrap().parse().unwrap(), Next::Heartbeat);
                client.assigned = bracketed(rest).unwrap_or(client.assigned.clone());
                client.owned.extend(client.assigned.clone());
            }
            None if answer == "FENCED_MEMBER_EPOCH" => {
                (client.owned, client.assigned, client.next) = (Places::new(), Places::new(), Next::Join);
            }
            None => drop(self.clients.remove(name)),
        }
    }

    fn act_classic(&mut self, name: &str) {
        let shares = self.lead(name);
        let client = self.clients.get_mut(name).unwrap();
        match std::mem::replace(&mut client.next, Next::Wait) {
            Next::Join => {
                (client.owned, client.claimed) = (client.assigned.clone(), client.assigned.clone());
                let command = format!("rejoin {name} {} owns={}", client.terms, listed(&client.claimed));
                self.play(&command);
            }
            Next::Sync => {
                let command = format!("sync {name} generation={} {shares}", client.epoch);
                self.play(&command);
            }
            Next::Heartbeat => {
                client.next = Next::Heartbeat;
                let command = format!("heartbeat {name} generation={}", client.epoch);
                let answer = self.play(&command);
                self.hear(name, &answer);
            }
            Next::Repeat | Next::Wait => {}
        }
    }

    /// A cooperative assignor: it deals the partitions out, but withholds any that another member claims.
    fn lead(&self, leader: &str) -> String {
        let led = &self.clients[leader].led;
        let mut shares = BTreeMap::<_, Places>::new();
        for (place, taker) in self.partitions.iter().zip(led.iter().cycle()) {
            let claims = |name: &String| self.clients.get(name).is_some_and(|client| client.claimed.contains(place));
            if !led.iter().any(|name| name != taker && claims(name)) {
                shares.entry(taker).or_default().insert(place.clone());
            }
        }
        shares.iter().map(|(name, share)| format!("{name}={}", listed(share))).collect::<Vec<_>>().join(" ")
    }

    /// Drops some of the records that a later one has replaced, and tombstones that have nothing left to delete.
    fn restart_compacted(&mut self) {
        let log = std::mem::take(&mut self.stage.log);
        let last: BTreeMap<_, _> = log.iter().enumerate().map(|(at, (key, _))| (key.clone(), at)).collect();
        let mut kept = BTreeSet::new();
        for (at, (key, value)) in log.into_iter().enumerate() {
            let may_go = last[&key] != at || (value.is_none() && !kept.contains(&key));
            if !may_go || self.random.u8(..4) == 0 {
                kept.insert(key.clone());
                self.stage.log.push((key, value));
            }
        }
        let before = self.stage.machine.describe_consumers(&["g".to_owned()]);
        self.play("restart");
        assert_eq!(self.stage.machine.describe_consumers(&["g".to_owned()]), before, "{}", self.history.join("\n"));
    }

    /// Stops the clients that the broker has given up on, and returns what the others own.
    fn check_owners(&mut self) -> Places {
        let members = bracketed(&self.stage.play("show")).or_else(|| bracketed(&self.stage.play("describe")));
        let members: Places = members.iter().flatten().map(|it| it.split(':').next().unwrap().to_owned()).collect();
        self.clients.retain(|name, client| client.owned.is_empty() || members.contains(name));
        let mut owned = Places::new();
        for place in self.clients.values().flat_map(|client| &client.owned) {
            assert!(owned.insert(place.clone()), "{place} has two owners after\n{}", self.history.join("\n"));
        }
        owned
    }

    fn take_random_step(&mut self) {
        let name = self.random.choice(self.clients.keys()).cloned().unwrap_or_default();
        match self.random.u8(..100) {
            0..7 if self.clients.len() < 5 => self.arrive(),
            7..9 => self.depart(&name),
            9..11 if self.clients.values().any(|client| client.is_classic) => {
                let modern = self.clients.iter().filter(|(_, client)| !client.is_classic).map(|(name, _)| name.clone());
                modern.collect::<Vec<_>>().iter().for_each(|name| self.depart(name));
            }
            11..13 => self.restart_compacted(),
            13 => self.grow("u"),
            14..22 => drop(self.play("advance 4s")),
            22..28 => self.act(&name, true),
            _ => self.act(&name, false),
        }
    }
}

#[test]
fn no_partition_ever_has_two_owners_and_each_gets_one_in_the_end() {
    let mut moves = 0;
    for seed in 0..40 {
        let (mut run, mut was_classic) = (Run::new(seed), None);
        for _ in 0..400 {
            run.take_random_step();
            if !run.check_owners().is_empty() {
                let is_classic = run.stage.play("show") == "GROUP_ID_NOT_FOUND";
                moves += usize::from(was_classic.replace(is_classic) == Some(!is_classic));
            } else {
                was_classic = None;
            }
        }

        // So that a classic leader, which does not watch the topics here, deals them out once more.
        run.arrive();
        for _ in 0..50 {
            for name in run.clients.keys().cloned().collect::<Vec<_>>() {
                run.act(&name, false);
                run.check_owners();
            }
            run.play("advance 2s");
        }
        let is_wanted =
            |place: &&String| run.clients.values().any(|client| client.terms != "topics=t" || place.starts_with('t'));
        let wanted: Places = run.partitions.iter().filter(is_wanted).cloned().collect();
        assert_eq!(run.check_owners(), wanted, "{}", run.history.join("\n"));

        run.play("advance 8d");
        run.play("expire");
        assert_eq!((run.stage.machine.wake_at(), run.stage.machine.size_bytes()), (None, 0), "seed {seed}");
        let live: BTreeMap<_, _> = run.stage.log.iter().cloned().collect();
        assert_eq!(live.into_values().flatten().count(), 0, "seed {seed} leaves records behind");
    }
    assert!(moves > 30, "working groups changed their protocol only {moves} times");
}

#[test]
fn a_log_that_is_cut_anywhere_loads_and_leaves_nothing_behind() {
    let mut run = Run::new(2);
    (0..300).for_each(|_| run.take_random_step());
    let mut stage = Stage::new();
    for len in 0..=run.stage.log.len() {
        stage.log = run.stage.log[..len].to_vec();
        ["restart", "advance 8d", "expire"].into_iter().for_each(|command| drop(stage.play(command)));
        let live: BTreeMap<_, _> = stage.log.iter().cloned().collect();
        assert_eq!((live.into_values().flatten().count(), stage.machine.size_bytes()), (0, 0), "cut at {len}");
    }
}
