//! A group that moves between the two protocols.

use super::consumers::check_with_topic;

/// Plays `transcript` once the classic member `a` has `share` in generation 1.
fn check_with_classic(share: &str, transcript: &str) {
    check_with_topic(&format!("join a\n advance 3s\n sync a a={share}\n {transcript}"));
}

const ALL: &str = "t/0,t/1,t/2,t/3";

#[test]
fn a_live_group_moves_to_the_consumer_protocol_and_back() {
    check_with_classic(
        ALL,
        "enter b                        => epoch 2 [] again in 500ms
         restart
         show                           => Reconciling 2 [a:1 b:2]
         heartbeat a generation=1       => REBALANCE_IN_PROGRESS
         commit a t/3=7 generation=1 version=7 => ok
         rejoin a owns=t/0,t/1,t/2,t/3  => a joins in 1
         sync a                         => a gets [t/0 t/1]
         beat b                         => epoch 2 again in 500ms
         rejoin a owns=t/0,t/1          => a joins in 2
         sync a generation=1            => a ILLEGAL_GENERATION
         sync a                         => a gets [t/0 t/1]
         commit a t/3=9 generation=1    => ILLEGAL_GENERATION
         heartbeat a                    => ok
         heartbeat b                    => UNKNOWN_MEMBER_ID
         beat b                         => epoch 2 [t/2 t/3]
         quit b
         list types=classic             => g PreparingRebalance
         restart
         heartbeat a generation=2       => REBALANCE_IN_PROGRESS
         rejoin a owns=t/0,t/1          => a leads [a] in 3
         fetch                          => t/3=7",
    );
}

#[test]
fn no_classic_member_loses_its_generation_on_the_way_back() {
    check_with_classic(ALL, "enter b\n quit b\n heartbeat a generation=1 => REBALANCE_IN_PROGRESS");
    check_with_classic(
        ALL,
        "enter b
         join c                      => c joins in 3
         quit b
         show                        => Assigning 4 [a:1 c:3]
         commit a t/0=1 generation=1 => ok
         rejoin a                    => a joins in 4
         rejoin c                    => c joins in 4
         describe                    => PreparingRebalance [a c]
         commit a t/0=2 generation=4 => ok",
    );
}

#[test]
fn what_a_cooperative_member_is_still_giving_up_stays_held() {
    check_with_topic(
        "join a owns=t/0,t/1,t/2,t/3
         advance 3s
         sync a a=t/0,t/1
         enter b               => epoch 2 [] again in 500ms
         rejoin a owns=t/0,t/1 => a joins in 2
         beat b                => epoch 2 [t/2 t/3]",
    );
}

#[test]
fn requests_that_wait_in_a_rebalance_start_over() {
    check_with_classic(
        ALL,
        "join b           => nothing
         enter c          => epoch 2 [] again in 500ms; b REBALANCE_IN_PROGRESS
         knock b          => b MEMBER_ID_REQUIRED
         rejoin b         => b joins in 3
         join d protocols=other => d INCONSISTENT_GROUP_PROTOCOL
         join d type=connect    => d INCONSISTENT_GROUP_PROTOCOL
         join d metadata=x      => d INCONSISTENT_GROUP_PROTOCOL
         show             => Reconciling 3 [a:1 b:3 c:2]",
    );
}

#[test]
fn a_classic_member_that_does_not_rejoin_or_sync_is_removed() {
    for (last_request, generation) in [("heartbeat a generation=1", 1), ("rejoin a", 2)] {
        check_with_classic(
            ALL,
            &format!(
                "enter b
                 {last_request}
                 advance 40s
                 heartbeat a generation={generation}
                 beat b
                 advance 20s
                 show => Assigning 3 [b:2]"
            ),
        );
    }
}

#[test]
fn a_static_member_changes_its_protocol_in_its_seat() {
    check_with_topic(
        "join a instance=A
         advance 3s
         sync a a=t/0,t/1,t/2,t/3
         enter a2 instance=A                   => epoch 2 [t/0 t/1 t/2 t/3]
         heartbeat a instance=A                => FENCED_INSTANCE_ID
         join a3 instance=A                    => a3 joins in 2
         describe                              => PreparingRebalance [a3]",
    );
}

#[test]
fn a_group_that_cannot_move_stays_as_it_is() {
    let refused = "enter b => GROUP_ID_NOT_FOUND\n heartbeat a => ok";
    check_with_classic("t/0+", refused);
    check_with_classic("opaque", refused);
    check_with_classic(ALL, &format!("set migration.policy=downgrade\n {refused}"));
    check_with_topic(&format!("join a type=connect\n advance 3s\n {refused}"));
    check_with_classic(ALL, "set max.size=1\n enter b => GROUP_MAX_SIZE_REACHED\n describe => Stable range [a]");
    check_with_classic(ALL, "set migration.policy=upgrade\n enter b\n quit b\n show => Assigning 3 [a:1]");
    check_with_topic("set migration.policy=disabled\n enter a\n join b => b INCONSISTENT_GROUP_PROTOCOL");
}

#[test]
fn an_empty_group_takes_the_protocol_of_its_next_member_and_keeps_its_offsets() {
    check_with_topic(
        "set migration.policy=disabled
         commit t/0=5
         enter a      => epoch 2 [t/0 t/1 t/2 t/3]
         quit a
         join b type=connect
         advance 3s   => b leads [b] in 1
         restart
         list types=classic => g Empty
         fetch        => t/0=5",
    );
}
