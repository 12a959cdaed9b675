//! Groups under the consumer protocol.

use super::transcript::check;

/// Plays `transcript` with a topic `t` of four partitions, and no pause between assignments.
pub(super) fn check_with_topic(transcript: &str) {
    check(&format!("topic t=4\n configure assignment.interval.ms=0\n {transcript}"));
}

/// The same once `a`, with `options`, has `t/0` and `t/1` and `b` the rest, at epoch 3.
fn check_with_pair(options: &str, transcript: &str) {
    check_with_topic(&format!(
        "enter a {options}\n enter b\n beat a\n ack a\n beat b => epoch 3 [t/2 t/3]\n {transcript}"
    ));
}

#[test]
fn a_partition_moves_only_after_its_owner_has_let_go() {
    check_with_topic(
        "enter a                 => epoch 2 [t/0 t/1 t/2 t/3]
         ack a                   => epoch 2
         enter b                 => epoch 3 [] again in 500ms
         beat a                  => epoch 2 [t/0 t/1]
         beat a                  => epoch 2
         beat a owns=t/0,t/1,t/2 => epoch 2
         restart
         beat b                  => epoch 3 again in 500ms
         show                    => Reconciling 3 [a:2 b:3]
         ack a                   => epoch 3
         beat b                  => epoch 3 [t/2 t/3]
         show                    => Stable 3 [a:3 b:3]
         quit a                  => epoch -1
         show                    => Assigning 4 [b:3]
         beat b                  => epoch 4 [t/0 t/1 t/2 t/3]
         quit b
         show                    => Empty 5 []",
    );
}

#[test]
fn members_that_arrive_together_share_an_assignment() {
    check(
        "topic t=3
         enter a       => epoch 2 [t/0 t/1 t/2]
         enter b       => epoch 2 [] again in 500ms
         enter c       => epoch 2 [] again in 500ms
         advance 999ms
         beat a        => epoch 2 again in 500ms
         advance 1ms
         beat a        => epoch 2 [t/0]
         ack a         => epoch 4
         quit c
         beat a topics=u => epoch 4 []",
    );
}

#[test]
fn a_wrong_epoch_is_fenced_but_a_lost_answer_is_repeated() {
    check_with_pair(
        "",
        "beat a epoch=4                  => FENCED_MEMBER_EPOCH
         beat a epoch=1 owns=t/0         => FENCED_MEMBER_EPOCH
         beat a epoch=2                  => FENCED_MEMBER_EPOCH
         beat a epoch=2 owns=t/0,t/2     => FENCED_MEMBER_EPOCH
         beat a epoch=2 owns=t/0,t/1     => epoch 3 [t/0 t/1]
         ack a topics=t rebalance=60s    => epoch 3 [t/0 t/1]
         enter a                         => epoch 3 [t/0 t/1]
         beat c epoch=3                  => UNKNOWN_MEMBER_ID
         quit c                          => UNKNOWN_MEMBER_ID
         beat a group=other              => GROUP_ID_NOT_FOUND
         enter c group=other assignor=no => UNSUPPORTED_ASSIGNOR
         beat a epoch=-2                 => INVALID_REQUEST
         list                            => g Stable",
    );
}

#[test]
fn a_silent_member_expires_at_its_deadline_and_a_restart_renews_it() {
    check_with_pair(
        "",
        "advance 44s
         configure session.timeout.ms=50000 heartbeat.interval.ms=6000
         restart
         advance 49s
         beat b     => epoch 3 again in 6000ms
         advance 1s
         show       => Assigning 4 [b:3]
         beat a     => UNKNOWN_MEMBER_ID",
    );
}

#[test]
fn a_member_that_does_not_let_go_in_time_is_removed() {
    for interruption in ["", "advance 9s\n restart"] {
        check_with_topic(&format!(
            "enter a rebalance=10s
             enter b
             beat a     => epoch 2 [t/0 t/1]
             {interruption}
             advance 9s
             beat a     => epoch 2
             advance 1s
             beat b     => epoch 4 [t/0 t/1 t/2 t/3]"
        ));
    }
}

#[test]
fn the_group_follows_topics_that_appear_grow_and_go() {
    check_with_topic(
        "enter a topics=u => epoch 2 []
         topic other=1
         beat a           => epoch 2
         topic u=1
         beat a           => epoch 3 [u/0]
         topic u=2
         restart
         beat a           => epoch 4 [u/0 u/1]
         restart
         beat a           => epoch 4
         drop-topic u
         topic u=2
         beat a           => epoch 4 []
         ack a            => epoch 5 [u/0 u/1]",
    );
}

#[test]
fn a_regular_expression_gives_a_member_only_what_it_may_describe() {
    check_with_topic(
        "enter a regex=u.+           => epoch 2 []
         enter b regex=u.+           => epoch 3 []
         topic u1=2
         beat a                      => epoch 4 [u1/0]
         beat b                      => epoch 4 [u1/1]
         restart
         beat b                      => epoch 4
         topic u2=2
         beat a                      => epoch 5 [u1/0 u2/0]
         beat b hidden=u2            => epoch 6 again in 500ms
         beat a                      => epoch 5 [u2/0]
         ack a                       => epoch 6 [u2/0 u2/1]
         beat b                      => epoch 6 [u1/0 u1/1]
         delete-offsets u2/0 t/0     => GROUP_SUBSCRIBED_TO_TOPIC; ok
         beat a regex= topics=t      => epoch 6 []
         ack a                       => epoch 7 [t/0 t/1 t/2 t/3]",
    );
}

#[test]
fn the_assignor_is_the_one_that_most_members_ask_for() {
    check_with_topic(
        "topic u=1 v=1
         enter a topics=u,v
         enter b topics=u,v
         beat a                     => epoch 2 [v/0]
         ack a
         beat b                     => epoch 3 [u/0]
         beat b assignor=range      => epoch 3 []
         ack b
         beat a                     => epoch 4 [u/0 v/0]
         beat a assignor=uniform    => epoch 4 [v/0]",
    );
}

#[test]
fn a_static_member_keeps_its_seat_while_it_is_away() {
    check_with_pair(
        "instance=A",
        "enter a2 instance=A          => UNRELEASED_INSTANCE_ID
         quit a instance=A epoch=-2   => epoch -2
         beat a epoch=3 owns=t/0      => FENCED_MEMBER_EPOCH
         restart
         beat b                       => epoch 3
         enter b instance=A           => INVALID_REQUEST
         enter a2 instance=A          => epoch 3 [t/0 t/1]
         beat a instance=A epoch=3    => FENCED_INSTANCE_ID
         beat b instance=B            => UNKNOWN_MEMBER_ID
         restart
         show                         => Stable 3 [a2:3 b:3]
         quit a2 instance=A epoch=-2
         leave instance=A             => ok
         beat b                       => epoch 4 [t/0 t/1 t/2 t/3]",
    );
}

#[test]
fn an_older_epoch_commits_only_what_it_has_held_since() {
    check_with_pair(
        "",
        "commit a t/0=1 generation=3           => ok
         commit a t/1=2 generation=2           => ok
         commit a t/2=9 generation=2           => STALE_MEMBER_EPOCH
         commit a t/0=9 generation=4           => STALE_MEMBER_EPOCH
         commit a t/0=9 version=8              => UNSUPPORTED_VERSION
         commit t/0=9                          => UNKNOWN_MEMBER_ID
         commit t/0=9 producer=1               => ok
         commit a t/2=9 generation=2 producer=1 => STALE_MEMBER_EPOCH
         quit b
         beat a                                => epoch 4 [t/0 t/1 t/2 t/3]
         restart
         commit a t/0=9 t/2=9 generation=3     => STALE_MEMBER_EPOCH
         commit a t/0=3 generation=3           => ok
         fetch as=a generation=3               => STALE_MEMBER_EPOCH
         fetch as=b generation=3               => UNKNOWN_MEMBER_ID
         fetch as=a generation=4               => t/0=3; t/1=2
         fetch                                 => t/0=3; t/1=2",
    );
}

#[test]
fn offsets_age_once_the_group_is_empty_and_then_the_group_goes() {
    check_with_topic(
        "commit t/0=1 u/0=1
         advance 8d
         enter a
         expire
         delete-group        => NON_EMPTY_GROUP
         list types=Consumer => g Stable
         list types=classic  => nothing
         describe            => GROUP_ID_NOT_FOUND
         quit a
         advance 6d
         commit t/1=2        => ok
         restart
         expire
         fetch               => t/0=1; t/1=2
         advance 1d
         expire
         fetch               => t/1=2
         delete-group        => ok
         list                => nothing
         restart
         list                => nothing",
    );
}

#[test]
fn a_full_group_or_node_takes_no_new_member() {
    check_with_pair(
        "instance=A",
        "set max.size=2
         enter c                    => GROUP_MAX_SIZE_REACHED
         quit a instance=A epoch=-2
         room for-growth
         enter a2 instance=A        => epoch 3 [t/0 t/1]
         enter c group=other        => GROUP_MAX_SIZE_REACHED
         beat b topics=x*9000000    => GROUP_MAX_SIZE_REACHED
         room none
         beat b topics=t,u          => GROUP_MAX_SIZE_REACHED
         ack b topics=t             => epoch 3
         list                       => g Stable",
    );
}
