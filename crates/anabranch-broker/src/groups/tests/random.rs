//! Seeded runs of commands in any order, after which a group must still wind down to nothing.

use super::transcript::Stage;
use crate::coordinator::StateMachine;

fn random_command(random: &mut fastrand::Rng, fresh_ids: &mut usize) -> String {
    let member = format!("m{}", fresh_ids.saturating_sub(random.usize(..4)));
    let instance = random.choice(["", "", "instance=A", "instance=B"]).unwrap();
    let terms = format!(
        "{instance} protocols={} session={}s rebalance={}s",
        random.choice(["range", "range,sticky", "sticky,range", "sticky"]).unwrap(),
        random.u8(6..60),
        random.u8(..60),
    );
    match random.u8(..20) {
        0..3 => {
            *fresh_ids += 1;
            format!("{} m{fresh_ids} {terms}", random.choice(["join", "knock"]).unwrap())
        }
        3..8 => format!("rejoin {member} {terms}"),
        8..12 => format!("sync {member} {member}=share"),
        12 => format!("heartbeat {member}"),
        13 => format!("leave {member} {instance}"),
        14 => format!("commit {member} t/{}={}", random.u8(..3), random.u8(..)),
        15 => random.choice(["commit u/0=1", "delete-offsets u/0 t/1", "delete-group", "expire"]).unwrap().to_owned(),
        16 if random.bool() => format!("restart max-size={}", random.u8(2..6)),
        _ => format!("advance {}s", random.u8(..10)),
    }
}

#[test]
fn every_request_is_answered_and_all_memory_is_returned() {
    let mut assignments = 0;
    for seed in 0..200 {
        let (mut random, mut fresh_ids, mut stage) = (fastrand::Rng::with_seed(seed), 0, Stage::new());
        for _ in 0..150 {
            let command = random_command(&mut random, &mut fresh_ids);
            let offsets = stage.play("fetch");
            let outcome = stage.play(&command);
            assignments += outcome.matches("gets share").count();
            if command.starts_with("restart") {
                assert_eq!(stage.play("fetch"), offsets, "seed {seed}");
            } else {
                assert!(!outcome.contains("NOT_COORDINATOR"), "seed {seed}: `{command}` dropped a request");
            }
        }
        assert!(!stage.play("advance 8d").contains("NOT_COORDINATOR"), "seed {seed}");
        stage.play("expire");
        assert_eq!(
            (stage.waiting_count(), stage.machine.wake_at(), stage.machine.size_bytes()),
            (0, None, 0),
            "seed {seed}"
        );
        stage.play("restart");
        assert_eq!(stage.play("list"), "nothing", "seed {seed}");
    }
    assert!(assignments > 200, "the runs reach stable groups, but gave only {assignments} assignments");
}
