//! Members with a `group.instance.id`.

use super::transcript;

/// Plays `transcript` on a stable first generation of `a` (instance A, leading) and `b` (instance B).
fn check(transcript: &str) {
    transcript::check(&format!(
        "
        knock a instance=A protocols=range,sticky  => nothing
        knock b instance=B protocols=range,sticky  => nothing
        advance 6s
        sync a a=left b=right
        sync b  => b gets right
        {transcript}"
    ));
}

#[test]
fn a_restarted_follower_takes_its_place_without_a_rebalance_and_fences_its_old_self() {
    check(
        "
        join b2 instance=B         => b2 follows a in 1
        sync b2 instance=B         => b2 gets right
        heartbeat a                => ok
        heartbeat b instance=B     => FENCED_INSTANCE_ID
        sync b instance=B          => b FENCED_INSTANCE_ID
        rejoin b instance=B        => b FENCED_INSTANCE_ID
        commit b t/0=1 instance=B  => FENCED_INSTANCE_ID
        leave b instance=B         => FENCED_INSTANCE_ID
        heartbeat b                => UNKNOWN_MEMBER_ID
        heartbeat b2 instance=Z    => UNKNOWN_MEMBER_ID",
    );
}

#[test]
fn the_new_id_survives_a_restart_of_the_broker() {
    check(
        "
        join b2 instance=B
        restart
        heartbeat b instance=B  => FENCED_INSTANCE_ID
        sync b2 instance=B      => b2 gets right",
    );
}

#[test]
fn a_restarted_leader_is_told_to_skip_the_assignment() {
    check(
        "
        join a2 instance=A  => a2 leads [a2 b] in 1 without assigning
        sync a2             => a2 gets left",
    );
}

#[test]
fn a_restarted_leader_that_cannot_skip_is_not_told_that_it_leads() {
    check(
        "
        join a2 instance=A version=8  => a2 follows a in 1
        rejoin a2 instance=A          => nothing
        rejoin b instance=B           => a2 leads [a2 b] in 2; b follows a2 in 2",
    );
}

#[test]
fn a_restart_that_changes_the_protocol_rebalances() {
    check(
        "
        join b2 instance=B protocols=sticky         => nothing
        rejoin a instance=A protocols=range,sticky  => b2 follows a in 2 by sticky; a leads [a b2] in 2 by sticky",
    );
}

#[test]
fn a_restart_during_a_rebalance_fences_the_requests_that_wait() {
    check(
        "
        rejoin a instance=A
        join a2 instance=A   => a FENCED_INSTANCE_ID
        rejoin b instance=B  => a2 leads [a2 b] in 2; b follows a2 in 2
        sync b instance=B    => nothing
        join b2 instance=B   => b FENCED_INSTANCE_ID
        describe             => PreparingRebalance [a2 b2]",
    );
}

#[test]
fn an_absent_member_keeps_its_seat_but_not_the_lead() {
    check(
        "
        rejoin b instance=B topics=u
        advance 40s
        heartbeat a instance=A  => REBALANCE_IN_PROGRESS
        advance 20s             => b leads [a b] in 2
        sync b a=kept
        sync a instance=A       => a gets kept",
    );
}

#[test]
fn when_all_are_absent_the_group_waits_until_their_sessions_end() {
    transcript::check(
        "
        join a instance=A session=5m rebalance=0s
        advance 3s
        describe  => Empty []
        join b instance=B session=5m rebalance=10s
        join c
        advance 6s
        sync b
        sync c
        leave c
        advance 299s
        describe  => PreparingRebalance [b]
        advance 1s
        describe  => Empty []",
    );
}

#[test]
fn an_operator_removes_a_member_by_its_instance_id() {
    check(
        "
        leave instance=Z  => UNKNOWN_MEMBER_ID
        leave             => UNKNOWN_MEMBER_ID
        leave instance=B  => ok
        describe          => PreparingRebalance [a]",
    );
}
