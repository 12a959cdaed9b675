//! Joining, syncing, leaving and timing out.

use super::transcript::{check, check_with_two_members};

#[test]
fn a_first_rebalance_waits_for_the_initial_delay() {
    check(
        "
        join a          => nothing
        describe        => PreparingRebalance [a]
        advance 2999ms  => nothing
        advance 1ms     => a leads [a] in 1
        describe        => CompletingRebalance [a]
        sync a a=all    => a gets all
        describe        => Stable range [a]",
    );
}

#[test]
fn without_a_delay_the_first_member_leads_at_once() {
    check(
        "
        restart delay=0s
        join a  => a leads [a] in 1",
    );
}

#[test]
fn the_delay_starts_over_while_members_arrive_but_ends_with_the_rebalance_timeout() {
    check(
        "
        join a rebalance=7s
        advance 2s
        join b
        advance 2s     => nothing
        join c
        advance 2s     => nothing
        join d
        advance 999ms  => nothing
        advance 1ms    => a leads [a b c d] in 1; b follows a in 1; c follows a in 1; d follows a in 1",
    );
}

#[test]
fn a_new_member_is_given_its_id_first() {
    check(
        "
        knock a      => a MEMBER_ID_REQUIRED
        describe     => Empty []
        heartbeat a  => UNKNOWN_MEMBER_ID
        rejoin a     => nothing
        advance 3s   => a leads [a] in 1",
    );
}

#[test]
fn a_rebalance_waits_for_a_pending_member_until_its_id_lapses() {
    check_with_two_members(
        "
        knock c session=10s  => c MEMBER_ID_REQUIRED
        heartbeat a          => ok
        rejoin a             => nothing
        rejoin b             => nothing
        advance 9s           => nothing
        advance 1s           => a leads [a b] in 2; b follows a in 2
        rejoin c             => c UNKNOWN_MEMBER_ID",
    );
}

#[test]
fn a_pending_member_may_leave() {
    check_with_two_members(
        "
        knock c
        rejoin a
        rejoin b  => nothing
        leave c   => ok; a leads [a b] in 2; b follows a in 2",
    );
}

#[test]
fn a_join_is_checked_before_anything_changes() {
    check_with_two_members(
        "
        join c session=5999ms    => c INVALID_SESSION_TIMEOUT
        join c session=31m       => c INVALID_SESSION_TIMEOUT
        join c type=connect      => c INCONSISTENT_GROUP_PROTOCOL
        join c protocols=sticky  => c INCONSISTENT_GROUP_PROTOCOL
        rejoin b protocols=      => b INCONSISTENT_GROUP_PROTOCOL
        rejoin c                 => c UNKNOWN_MEMBER_ID
        rejoin c group=other     => c UNKNOWN_MEMBER_ID
        list                     => g Stable
        join c group=new type=       => c INCONSISTENT_GROUP_PROTOCOL
        join c group=new protocols=  => c INCONSISTENT_GROUP_PROTOCOL",
    );
}

#[test]
fn the_protocol_with_most_votes_among_those_that_all_support_wins() {
    check(
        "
        join a protocols=exotic,range,sticky
        join b protocols=exotic,sticky,range
        join c protocols=sticky,sticky,range
        advance 6s  => a leads [a b c] in 1 by sticky; b follows a in 1 by sticky; c follows a in 1 by sticky
        join d protocols=exotic  => d INCONSISTENT_GROUP_PROTOCOL",
    );
}

#[test]
fn a_follower_that_syncs_first_waits_for_the_leader_even_past_its_session() {
    check(
        "
        join a
        join b session=6s
        join c
        advance 6s
        sync b                 => nothing
        advance 30s            => nothing
        sync a b=mine z=stray  => b gets mine; a gets nothing
        sync c                 => c gets nothing
        advance 5s
        describe               => Stable range [a b c]
        advance 1s
        describe               => PreparingRebalance [a c]",
    );
}

#[test]
fn a_sync_is_checked() {
    check_with_two_members(
        "
        sync c                               => c UNKNOWN_MEMBER_ID
        sync a group=other                   => a UNKNOWN_MEMBER_ID
        sync a generation=2                  => a ILLEGAL_GENERATION
        sync a type=connect                  => a INCONSISTENT_GROUP_PROTOCOL
        sync a protocol=sticky               => a INCONSISTENT_GROUP_PROTOCOL
        sync a type=consumer protocol=range  => a gets left
        sync a a=other                       => a gets left
        join c
        sync a                               => a REBALANCE_IN_PROGRESS",
    );
}

#[test]
fn a_new_member_starts_a_rebalance_that_ends_when_all_have_rejoined() {
    check_with_two_members(
        "
        join c       => nothing
        heartbeat a  => REBALANCE_IN_PROGRESS
        rejoin a     => nothing
        rejoin b     => c follows a in 2; a leads [a b c] in 2; b follows a in 2
        heartbeat a  => ok
        heartbeat b generation=1  => ILLEGAL_GENERATION",
    );
}

#[test]
fn only_the_leader_or_a_changed_follower_starts_a_rebalance_by_rejoining() {
    check_with_two_members(
        "
        rejoin b             => b follows a in 1
        describe             => Stable range [a b]
        rejoin a             => nothing
        rejoin b             => a leads [a b] in 2; b follows a in 2
        rejoin a             => a leads [a b] in 2
        sync a
        rejoin b topics=t,u  => nothing
        describe             => PreparingRebalance [a b]",
    );
}

#[test]
fn a_rebalance_interrupts_those_who_wait_for_an_assignment() {
    check(
        "
        join a
        join b
        advance 6s
        sync b  => nothing
        join c  => b REBALANCE_IN_PROGRESS",
    );
}

#[test]
fn a_repeated_request_releases_the_one_that_it_replaces() {
    check_with_two_members(
        "
        rejoin a  => nothing
        rejoin a  => a REBALANCE_IN_PROGRESS
        rejoin b  => a leads [a b] in 2; b follows a in 2
        sync b    => nothing
        sync b    => b REBALANCE_IN_PROGRESS
        leave b   => ok; b UNKNOWN_MEMBER_ID",
    );
}

#[test]
fn a_silent_member_expires_at_its_deadline_and_not_before() {
    check_with_two_members(
        "
        advance 44s  => nothing
        heartbeat a  => ok
        describe     => Stable range [a b]
        advance 1s
        heartbeat a  => REBALANCE_IN_PROGRESS
        rejoin a     => a leads [a] in 2
        heartbeat b  => UNKNOWN_MEMBER_ID",
    );
}

#[test]
fn a_member_that_heartbeats_but_does_not_rejoin_is_dropped_at_the_rebalance_timeout() {
    check_with_two_members(
        "
        rejoin b topics=u
        advance 40s
        heartbeat a  => REBALANCE_IN_PROGRESS
        advance 19s  => nothing
        advance 1s   => b leads [b] in 2",
    );
}

#[test]
fn a_leader_that_heartbeats_but_never_syncs_is_dropped_at_the_rebalance_timeout() {
    check(
        "
        join a
        join b
        advance 6s
        sync b
        advance 40s
        heartbeat a  => ok
        advance 19s  => nothing
        advance 1s   => b REBALANCE_IN_PROGRESS
        rejoin b     => b leads [b] in 2",
    );
}

#[test]
fn so_is_a_follower_although_the_group_is_stable() {
    check(
        "
        join a
        join b
        advance 6s
        sync a
        advance 40s
        heartbeat a
        heartbeat b  => ok
        advance 20s
        describe     => PreparingRebalance [a]",
    );
}

#[test]
fn a_new_member_waits_five_minutes_at_most() {
    check(
        "
        join a session=30m rebalance=30m
        advance 3s
        sync a
        join b
        advance 299s  => nothing
        advance 1s    => b UNKNOWN_MEMBER_ID",
    );
}

#[test]
fn when_the_leader_leaves_another_leads_and_the_last_to_leave_empties_the_group() {
    check_with_two_members(
        "
        leave a z            => ok; UNKNOWN_MEMBER_ID
        leave b group=other  => UNKNOWN_MEMBER_ID
        rejoin b             => b leads [b] in 2
        leave b              => ok
        describe             => Empty []
        restart
        join c type=connect
        advance 3s           => c leads [c] in 4",
    );
}

#[test]
fn a_full_group_turns_newcomers_away() {
    check_with_two_members(
        "
        restart max-size=2
        knock c   => c GROUP_MAX_SIZE_REACHED
        describe  => Stable range [a b]
        rejoin b  => b follows a in 1",
    );
}

#[test]
fn a_group_above_a_lowered_limit_keeps_those_who_rejoin_first() {
    check_with_two_members(
        "
        restart max-size=1
        heartbeat a  => REBALANCE_IN_PROGRESS
        rejoin b     => nothing
        rejoin a     => b leads [b] in 2; a GROUP_MAX_SIZE_REACHED",
    );
}

#[test]
fn a_stable_group_survives_a_restart_and_its_sessions_start_over() {
    check_with_two_members(
        "
        advance 40s
        restart
        advance 44s
        heartbeat a  => ok
        sync a       => a gets left
        describe     => Stable range [a b]
        advance 1s
        describe     => PreparingRebalance [a]",
    );
}

#[test]
fn a_restart_undoes_an_unfinished_rebalance() {
    check_with_two_members(
        "
        join c
        restart   => c NOT_COORDINATOR
        describe  => Stable range [a b]",
    );
}

#[test]
fn groups_are_listed_by_state_and_type() {
    check_with_two_members(
        "
        commit t/0=1 group=idle
        list                                   => g Stable; idle Empty
        list states=sTABLE                     => g Stable
        list states=Empty,Dead types=Classic   => idle Empty
        list states=Reconciling                => nothing
        list types=consumer,nonsense           => nothing",
    );
}

#[test]
fn one_group_cannot_take_unbounded_memory() {
    check(
        "
        join a metadata=x*9000000
        join b metadata=x*9000000  => b GROUP_MAX_SIZE_REACHED
        advance 3s                 => a leads [a] in 1
        sync a a=x*9000000         => a UNKNOWN_SERVER_ERROR
        describe                   => PreparingRebalance [a]",
    );
}

#[test]
fn when_memory_is_short_those_who_are_there_come_first() {
    check_with_two_members(
        "
        commit a t/0=1
        room for-growth
        join c                            => c GROUP_MAX_SIZE_REACHED
        join c group=other                => c GROUP_MAX_SIZE_REACHED
        commit a t/0=2 t/1=2 metadata=ab  => ok; INVALID_COMMIT_OFFSET_SIZE
        rejoin a topics=t,u               => nothing
        room none
        commit a t/0=3 metadata=abc       => INVALID_COMMIT_OFFSET_SIZE
        commit a t/0=3 metadata=cd        => ok
        rejoin b topics=t,u               => b GROUP_MAX_SIZE_REACHED
        rejoin b                          => a leads [a b] in 2; b follows a in 2",
    );
}
