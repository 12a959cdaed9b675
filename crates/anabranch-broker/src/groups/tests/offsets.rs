//! Committing, fetching, deleting and expiring offsets.

use super::transcript::{check, check_with_two_members};

#[test]
fn a_commit_from_outside_makes_its_group_and_survives_a_restart() {
    check(
        "
        fetch t/0                           => t/0=-1
        fetch                               => nothing
        commit t/0=5 epoch=0 metadata=note  => ok
        commit t/1=7 u/0=9                  => ok; ok
        restart
        describe                            => Empty []
        fetch t/0 t/2 v/0                   => t/0=5 epoch=0 metadata=note; t/2=-1; v/0=-1
        fetch                               => t/0=5 epoch=0 metadata=note; t/1=7; u/0=9",
    );
}

#[test]
fn only_a_current_member_commits_to_a_live_group() {
    check_with_two_members(
        "
        commit a t/0=1               => ok
        commit t/0=2                 => UNKNOWN_MEMBER_ID
        commit c t/0=2               => UNKNOWN_MEMBER_ID
        commit a t/0=2 generation=0  => ILLEGAL_GENERATION
        commit a t/0=2 group=other   => GROUP_ID_NOT_FOUND
        fetch                        => t/0=1",
    );
}

#[test]
fn members_commit_before_they_rejoin_but_not_before_they_are_assigned() {
    check_with_two_members(
        "
        rejoin a
        commit b t/0=1  => ok
        rejoin b
        commit b t/0=2  => REBALANCE_IN_PROGRESS
        sync a
        commit b t/0=3  => ok",
    );
}

#[test]
fn a_commit_counts_as_a_heartbeat() {
    check_with_two_members(
        "
        advance 44s
        commit a t/0=1
        advance 44s
        describe  => PreparingRebalance [a]",
    );
}

#[test]
fn metadata_is_limited_in_characters_as_kafka_counts_them() {
    check(
        "
        commit t/0=1 metadata=x*4097  => OFFSET_METADATA_TOO_LARGE
        fetch t/0                     => t/0=-1
        commit t/0=1 metadata=x*4096  => ok
        commit t/0=1 metadata=é*4096  => ok",
    );
}

#[test]
fn a_small_request_cannot_cause_a_huge_write_or_answer() {
    check(
        "
        commit t/0=1 group=g*30000 times=2000  => INVALID_COMMIT_OFFSET_SIZE
        commit t/0=1 metadata=x*4096           => ok
        fetch t/0 times=2000                   => INVALID_REQUEST",
    );
}

#[test]
fn offsets_of_a_subscribed_topic_cannot_be_deleted() {
    check_with_two_members(
        "
        commit a t/0=1 u/0=2 u/1=3
        delete-offsets t/0 u/0 u/9      => GROUP_SUBSCRIBED_TO_TOPIC; ok; ok
        delete-offsets t/0 group=other  => GROUP_ID_NOT_FOUND
        restart
        fetch                           => t/0=1; u/1=3
        delete-offsets t/0              => GROUP_SUBSCRIBED_TO_TOPIC
        leave a b
        delete-offsets t/0              => ok
        fetch                           => u/1=3",
    );
}

#[test]
fn members_whose_metadata_is_opaque_protect_every_offset() {
    for (protocol_type, refusal) in [("connect", "NON_EMPTY_GROUP"), ("consumer", "GROUP_SUBSCRIBED_TO_TOPIC")] {
        check(&format!(
            "
            commit u/0=1
            advance 8d
            join a type={protocol_type} metadata=?
            advance 3s
            sync a a=!          => a gets !
            delete-offsets u/0  => {refusal}
            expire
            fetch               => u/0=1"
        ));
    }
}

#[test]
fn only_an_empty_group_is_deleted_and_its_offsets_go_with_it() {
    check_with_two_members(
        "
        commit a t/0=1
        delete-group  => NON_EMPTY_GROUP
        leave a b
        delete-group  => ok
        delete-group  => GROUP_ID_NOT_FOUND
        restart
        describe      => GROUP_ID_NOT_FOUND
        fetch t/0     => t/0=-1",
    );
}

#[test]
fn without_members_each_offset_ages_from_its_commit() {
    check(
        "
        commit t/0=1
        advance 1d
        commit t/1=2
        advance 6d
        expire
        fetch  => t/1=2
        advance 1d
        expire
        restart
        list   => nothing",
    );
}

#[test]
fn a_groups_offsets_age_from_when_its_last_member_left_also_over_a_restart() {
    check(
        "
        commit t/0=1
        advance 5d
        join a
        advance 3s
        leave a
        advance 6d
        restart
        advance 86399s
        expire
        fetch  => t/0=1
        advance 1s
        expire
        list   => nothing",
    );
}

#[test]
fn a_stable_group_loses_only_old_offsets_of_topics_that_it_no_longer_reads() {
    check(
        "
        commit t/0=1 u/0=2
        advance 7d
        commit u/1=3
        join a topics=t
        expire
        fetch  => t/0=1; u/0=2; u/1=3
        advance 3s
        sync a
        expire
        fetch  => t/0=1; u/1=3",
    );
}

#[test]
fn an_old_client_chooses_its_own_retention() {
    check(
        "
        commit t/0=1 retention=1m
        commit t/1=2 retention=9d
        restart
        advance 8d
        expire
        fetch  => t/1=2",
    );
}

#[test]
fn an_empty_group_without_offsets_is_removed_unless_someone_is_on_the_way_in() {
    check(
        "
        knock a
        expire
        list  => g Empty
        advance 45s
        expire
        list  => nothing",
    );
}

#[test]
fn offsets_go_with_their_topic_and_never_pass_to_its_successor() {
    check(
        "
        commit t/0=1 u/0=2
        commit t/0=3 group=other
        forget-topic t
        restart
        fetch              => u/0=2
        fetch group=other  => nothing
        replace-topic u
        fetch u/0          => u/0=-1
        fetch              => nothing",
    );
}
