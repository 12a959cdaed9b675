//! What a coordinator promises, one rule a test.

use super::transcript::check;

#[test]
fn each_transaction_of_the_new_protocol_has_its_own_epoch() {
    check(
        "
        init          => 7.0
        write 7.0 a   => ok
        write 7.0 a b => ok ok
        commit 7.0    => 7.1 commits [a b]
        describe      => PrepareCommit 7.1 [a b]
        write 7.1 a   => CONCURRENT_TRANSACTIONS
        marked        => 7.1
        describe      => CompleteCommit 7.1 []
        write 7.0 a   => PRODUCER_FENCED
        write 7.1 b   => ok
        abort 7.1     => 7.2 aborts [b]",
    );
}

#[test]
fn the_old_protocol_writes_only_where_it_has_added() {
    check(
        "
        init              => 7.0
        write 7.0 a old   => TRANSACTION_ABORTABLE
        commit 7.0 old    => INVALID_TXN_STATE
        abort 7.0 old     => INVALID_TXN_STATE
        add 7.0 a         => ok
        write 7.0 a b old => ok TRANSACTION_ABORTABLE
        commit 7.0 old    => 7.0 commits [a]
        write 7.0 a old   => CONCURRENT_TRANSACTIONS
        marked            => 7.0
        write 7.0 a old   => TRANSACTION_ABORTABLE
        commit 7.0 old    => 7.0
        abort 7.0 old     => INVALID_TXN_STATE",
    );
}

#[test]
fn a_retried_commit_is_recognised_at_every_step_and_across_restarts() {
    check(
        "
        init
        write 7.0 a
        commit 7.0 => 7.1 commits [a]
        commit 7.0 => CONCURRENT_TRANSACTIONS
        abort 7.0  => INVALID_TXN_STATE
        restart    => 7.1 commits [a]; NOT_COORDINATOR
        marked
        commit 7.0 => CONCURRENT_TRANSACTIONS
        marked
        commit 7.0 => 7.1
        restart    => nothing
        commit 7.0 => 7.1
        abort 7.0  => INVALID_TXN_STATE",
    );
}

#[test]
fn a_delayed_end_cannot_end_the_next_transaction() {
    check(
        "
        init
        write 7.0 a
        commit 7.0
        marked
        write 7.1 a
        commit 7.0  => PRODUCER_FENCED
        abort 7.0   => PRODUCER_FENCED
        init as 7.0 => PRODUCER_FENCED
        describe    => Ongoing 7.1 [a]",
    );
}

#[test]
fn an_open_transaction_outlasts_a_restart_and_is_committed_from_its_id_and_epoch() {
    check(
        "
        init
        add 7.0 a b
        restart        => nothing
        commit 7.0 old => 7.0 commits [a b]",
    );
}

#[test]
fn nothing_can_be_aborted_in_the_new_protocol_but_not_committed() {
    check(
        "
        init
        commit 7.0 => INVALID_TXN_STATE
        abort 7.0  => 7.1
        abort 7.0  => 7.1
        commit 7.1 => INVALID_TXN_STATE
        abort 7.1  => 7.2",
    );
}

#[test]
fn a_new_producer_aborts_and_fences_the_old() {
    check(
        "
        init
        write 7.0 a
        init        => 7.1 aborts [a]; CONCURRENT_TRANSACTIONS
        init        => CONCURRENT_TRANSACTIONS
        marked
        abort 7.0   => PRODUCER_FENCED
        init        => 7.2
        commit 7.0  => PRODUCER_FENCED
        add 7.0 a   => PRODUCER_FENCED
        init as 7.0 => PRODUCER_FENCED
        init as 8.2 => PRODUCER_FENCED
        add 8.2 a   => INVALID_PRODUCER_ID_MAPPING",
    );
}

#[test]
fn a_stray_copy_of_an_answered_init_does_not_erase_a_later_commit() {
    check(
        "
        init
        init as 7.0    => 7.1
        add 7.1 a
        commit 7.1 old => 7.1 commits [a]
        marked
        init as 7.0    => PRODUCER_FENCED
        commit 7.1 old => 7.1",
    );
}

#[test]
fn a_producer_that_recovers_may_ask_twice() {
    check(
        "
        init
        add 7.0 a
        init as 7.0 => 7.1 aborts [a]; CONCURRENT_TRANSACTIONS
        marked
        init as 7.0 => 7.1
        restart
        init as 7.0 => 7.1
        init as 7.1 => 7.2
        init as 7.0 => PRODUCER_FENCED",
    );
}

#[test]
fn a_transaction_is_aborted_past_its_timeout_and_not_before() {
    check(
        "
        init timeout 0      => INVALID_TRANSACTION_TIMEOUT
        init timeout 900001 => INVALID_TRANSACTION_TIMEOUT
        init
        advance 100000ms
        write 7.0 a
        advance 60000ms
        write 7.0 b
        restart
        sweep               => nothing
        advance 1ms
        sweep               => 7.1 aborts [a b]
        marked
        write 7.0 a         => PRODUCER_FENCED
        commit 7.0 old      => PRODUCER_FENCED
        commit 7.0          => INVALID_TXN_STATE
        init as 7.0         => 7.1",
    );
}

#[test]
fn markers_are_written_until_the_newest_attempt_succeeds() {
    check(
        "
        init
        add 7.0 a
        commit 7.0 old  => 7.0 commits [a]
        failed          => 7.0
        advance 250ms   => 7.0 commits [a]
        advance 10000ms => 7.0 commits [a]
        marked
        add 7.0 a       => CONCURRENT_TRANSACTIONS
        marked
        add 7.0 a       => ok",
    );
}

#[test]
fn a_decision_is_answered_even_if_its_markers_hang() {
    check(
        "
        init
        write 7.0 a
        commit 7.0
        advance 9999ms => nothing
        advance 1ms    => 7.1 commits [a]; 7.1",
    );
}

#[test]
fn the_record_of_an_end_is_spared_if_the_next_transaction_follows_at_once() {
    check(
        "
        init
        write 7.0 a
        commit 7.0
        marked
        write 7.1 a
        advance 1000ms
        records  => 4
        commit 7.1
        marked
        advance 20ms
        records  => 6
        restart  => nothing
        describe => CompleteCommit 7.2 []",
    );
}

#[test]
fn a_producer_whose_epochs_are_used_up_gets_a_new_id() {
    check(
        "
        held by 1.32766
        write 1.32766 a
        commit 1.32766  => 1.32767 commits [a]
        write 7.0 a     => CONCURRENT_TRANSACTIONS
        marked          => 7.0
        restart         => 1.32767 commits [a]
        marked
        commit 1.32766  => 7.0
        write 7.0 a     => ok
        held by 1.32766
        init as 1.32766 => 8.0
        init as 1.32766 => 8.0
        held by 1.32766
        add 1.32766 a
        advance 60001ms
        sweep           => 1.32767 aborts [a]
        marked
        add 1.32767 a   => PRODUCER_FENCED
        abort 1.32766   => 9.0
        abort 1.32766   => 9.0",
    );
}

#[test]
fn only_an_idle_id_expires() {
    check(
        "
        init
        write 7.0 a
        advance 3600000ms
        sweep       => 7.1 aborts [a]
        marked
        advance 3599999ms
        sweep
        describe    => CompleteAbort 7.1 []
        advance 1ms
        sweep
        restart
        describe    => TRANSACTIONAL_ID_NOT_FOUND
        size        => 0
        write 7.1 a => INVALID_PRODUCER_ID_MAPPING
        init as 7.1 => 8.0",
    );
}

#[test]
fn without_room_a_transaction_can_still_end() {
    check(
        "
        room for-growth
        init        => COORDINATOR_NOT_AVAILABLE
        held by 1.0
        write 1.0 a => ok
        room none
        write 1.0 a => ok
        write 1.0 b => COORDINATOR_NOT_AVAILABLE
        commit 1.0  => 1.1 commits [a]",
    );
}
