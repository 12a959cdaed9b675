//! Offsets that are written inside transactions.

use super::transcript::check;

#[test]
fn an_offset_counts_only_once_its_transaction_commits() {
    check(
        "
        commit t/0=1
        commit t/0=5 t/1=6 producer=7
        fetch t/0 t/1        => t/0=1; t/1=-1
        unstable t/0 t/1 t/2 => t/0; t/1
        restart
        unstable t/0         => t/0
        end-transaction commit producer=7
        fetch                => t/0=5; t/1=6
        commit t/0=9 producer=7
        end-transaction abort producer=7
        end-transaction commit producer=7
        unstable t/0 t/1     => nothing
        restart
        fetch                => t/0=5; t/1=6",
    );
}

#[test]
fn the_later_offset_in_the_log_wins_whichever_counted_first() {
    check(
        "
        commit t/0=1 t/1=1 t/2=1 producer=7
        commit t/0=2
        commit t/1=3 t/2=3 producer=8
        commit t/2=4 producer=7
        end-transaction commit producer=8
        end-transaction commit producer=7
        fetch => t/0=2; t/1=3; t/2=4
        restart
        fetch => t/0=2; t/1=3; t/2=4",
    );
}

#[test]
fn a_pending_offset_outlasts_expiry_but_not_a_deletion() {
    check(
        "
        commit t/0=1
        advance 7d
        commit t/0=2 t/1=2 producer=7
        expire
        delete-offsets t/1
        end-transaction commit producer=7
        fetch        => t/0=2
        commit t/2=3 producer=7
        delete-group => ok
        end-transaction commit producer=7
        describe     => GROUP_ID_NOT_FOUND",
    );
}

#[test]
fn a_producer_is_held_to_the_generation_that_it_names() {
    check(
        "
        join a
        advance 3s
        commit a t/0=1                         => REBALANCE_IN_PROGRESS
        commit a t/0=1 producer=7              => ok
        commit a t/0=1 producer=7 generation=0 => ILLEGAL_GENERATION
        commit b t/0=1 producer=7              => UNKNOWN_MEMBER_ID
        commit t/0=1 producer=7                => ok",
    );
}

#[test]
fn a_pending_offset_needs_room_even_where_one_is_stored() {
    check(
        "
        commit t/0=1
        room for-growth
        commit t/0=2 producer=7 => ok
        room none
        commit t/0=3 producer=8 => INVALID_COMMIT_OFFSET_SIZE
        commit t/0=4            => ok",
    );
}
