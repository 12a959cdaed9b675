"""A transactional producer, driven one raw request at a time, and a reader that skips what was aborted."""

from collections import Counter
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from harness.batches import CONTROL, TRANSACTIONAL, Record, batch, read_batches
from harness.errors import Error
from harness.groups import NOT_READY, Group
from harness.waiting import eventually
from harness.wire import EARLIEST, READ_COMMITTED, Topic, Wire, only, produce_fields, unique

BUSY = (*NOT_READY, Error.CONCURRENT_TRANSACTIONS, Error.NOT_ENOUGH_REPLICAS)
# The last version of each request that speaks the old protocol. The newest speak that of KIP-890.
OLD = {"Produce": 11, "TxnOffsetCommit": 4, "EndTxn": 4}
ABORT_KEY, COMMIT_KEY = b"\0\0\0\0", b"\0\0\0\1"


def settled(ask: Callable[[], SimpleNamespace], code: str = "error_code") -> SimpleNamespace:
    """Asks again, as any client would, while the coordinator is loading or writing markers."""
    return eventually("the coordinator answers", lambda: None if getattr(answer := ask(), code) in BUSY else answer)


class Transactor:
    """Its methods give error codes. A copy of it keeps its id and epoch, as a zombie would."""

    def __init__(self, wire: Wire, *, old: bool = False, timeout_ms: int = 120_000) -> None:
        self.wire = wire
        self.id = unique("transactor")
        self.versions = OLD if old else {}
        self.timeout_ms = timeout_ms
        self.producer_id = self.epoch = -1
        self.sequences: Counter[tuple[str, int, int]] = Counter()
        settled(lambda: only(wire.call("FindCoordinator", key_type=1, coordinator_keys=[self.id]).coordinators))

    def identity(self) -> dict[str, Any]:
        return {"transactional_id": self.id, "producer_id": self.producer_id, "producer_epoch": self.epoch}

    def _adopt(self, answer: SimpleNamespace) -> int:
        if answer.error_code == Error.NONE and getattr(answer, "producer_id", -1) != -1:
            self.producer_id, self.epoch = answer.producer_id, answer.producer_epoch
        return int(answer.error_code)

    def init(self, version: int = 5, *, recover: bool = False) -> int:
        fields: dict[str, Any] = self.identity() if recover else {"transactional_id": self.id}
        fields["transaction_timeout_ms"] = self.timeout_ms
        return self._adopt(settled(lambda: self.wire.call("InitProducerId", version, **fields)))

    def started(self) -> "Transactor":
        assert self.init() == Error.NONE
        return self

    def try_add(self, topic: Topic, *partitions: int, version: int = 3, **fields: Any) -> list[SimpleNamespace]:
        asked = self.identity() | {"topics": [{"name": topic.name, "partitions": partitions}]} | fields
        if version >= 4:
            topics = only(self.wire.call("AddPartitionsToTxn", version, transactions=[asked]).results_by_transaction)
            results = topics.topic_results
        else:
            old = {f"v3_and_below_{name}": value for name, value in asked.items()}
            results = self.wire.call("AddPartitionsToTxn", version, **old).results_by_topic_v3_and_below
        return sorted(only(results).results_by_partition, key=lambda result: int(result.partition_index))

    def add(self, topic: Topic, partition: int = 0, **fields: Any) -> int:
        answer = settled(lambda: only(self.try_add(topic, partition, **fields)), "partition_error_code")
        return int(answer.partition_error_code)

    def add_group(self, group: Group, version: int | None = None) -> int:
        answer = settled(lambda: self.wire.call("AddOffsetsToTxn", version, group_id=group.id, **self.identity()))
        return int(answer.error_code)

    def produce_fields(self, topic: Topic, value: Record | bytes, partition: int = 0) -> dict[str, Any]:
        producer = (self.producer_id, self.epoch, self.sequences[topic.name, partition, self.epoch])
        records = batch(value, producer=producer, flags=TRANSACTIONAL)
        return produce_fields(topic, {partition: records}) | {"transactional_id": self.id}

    def produce(self, topic: Topic, value: Record | bytes, partition: int = 0, version: int | None = None) -> int:
        fields, version = self.produce_fields(topic, value, partition), version or self.versions.get("Produce")
        answer = settled(lambda: only(only(self.wire.call("Produce", version, **fields).responses).partition_responses))
        assert (answer.base_offset == -1) == (answer.error_code != Error.NONE)
        self.sequences[topic.name, partition, self.epoch] += answer.error_code == Error.NONE
        return int(answer.error_code)

    def write(self, topic: Topic, value: Record | bytes, partition: int = 0) -> None:
        """Adds the partition, where the protocol needs that, and writes. Both must succeed."""
        assert not self.versions or self.add(topic, partition) == Error.NONE
        assert self.produce(topic, value, partition) == Error.NONE

    def send_offset(self, group: Group, topic: Topic, offset: int, version: int | None = None, **fields: Any) -> int:
        partitions = [{"partition_index": 0, "committed_offset": offset, "committed_metadata": ""}]
        topics = [{"name": topic.name, "topic_id": topic.id, "partitions": partitions}]
        request = self.identity() | {"group_id": group.id, "topics": topics} | fields
        version = self.versions.get("TxnOffsetCommit") if version is None else version
        answer = settled(lambda: only(only(self.wire.call("TxnOffsetCommit", version, **request).topics).partitions))
        return int(answer.error_code)

    def write_offset(self, group: Group, topic: Topic, offset: int) -> None:
        assert not self.versions or self.add_group(group) == Error.NONE
        assert self.send_offset(group, topic, offset) == Error.NONE

    def end(self, commit: bool, version: int | None = None) -> int:
        version = self.versions.get("EndTxn") if version is None else version
        return self._adopt(settled(lambda: self.wire.call("EndTxn", version, committed=commit, **self.identity())))

    def finish(self, commit: bool) -> None:
        """Ends the transaction, which must succeed, and waits for its markers."""
        assert self.end(commit) == Error.NONE
        self.await_state("CompleteCommit" if commit else "CompleteAbort")

    def describe(self) -> SimpleNamespace:
        ids = [self.id]
        return settled(lambda: only(self.wire.call("DescribeTransactions", transactional_ids=ids).transaction_states))

    def await_state(self, state: str) -> None:
        eventually(f"the transaction is {state}", lambda: self.describe().transaction_state == state)


def committed_values(wire: Wire, topic: Topic, partition: int = 0) -> list[bytes | None]:
    """What a `read_committed` consumer gets, by the lists of aborted transactions alone."""
    offset = wire.offset(topic, EARLIEST, partition)
    values: list[bytes | None] = []
    while True:
        answer = wire.fetch(topic, offset, partition, isolation_level=READ_COMMITTED, partition_max_bytes=20_000)
        assert answer.error_code == Error.NONE, answer
        if offset >= answer.last_stable_offset:
            return values
        ahead = {(each.producer_id, each.first_offset) for each in answer.aborted_transactions}
        aborting: set[int] = set()
        for each in read_batches(answer.records):
            begun = {aborted for aborted in ahead if aborted[1] <= each.base_offset}
            ahead, aborting = ahead - begun, aborting | {producer for producer, _ in begun}
            if each.attributes & CONTROL:
                aborting -= {each.producer[0]} if each.records and each.records[0].key == ABORT_KEY else set()
            elif not (each.attributes & TRANSACTIONAL and each.producer[0] in aborting):
                values += [record.value for record in each.records]
            offset = each.last_offset + 1
