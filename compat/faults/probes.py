"""Raw requests to single nodes, for what no client library would ask.

A library goes to the node that it takes for the leader. These ask every node, so one that wrongly believes itself to
be a leader or a coordinator is heard too.
"""

import threading
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from faults.cluster import Cluster, call, connect, split
from faults.history import EndOffsets, GroupOffsets, Replica
from faults.machine import Machine
from harness.batches import CONTROL, TRANSACTIONAL, read_batches
from harness.errors import Error
from harness.wire import LATEST, READ_COMMITTED, Wire, only

INTERVAL_S = 0.25
# Short, so that a paused node wakes to a question that was asked after it had been replaced.
ANSWER_S_MAX = 1.0
# Offsets are many, and change slowly.
ROUNDS_PER_GROUP_PROBE = 4
# The last versions that take topics' names.
FETCH, OFFSET_FETCH = 12, 9


def _by_topic(partitions: Sequence[str]) -> dict[str, list[int]]:
    indexes: dict[str, list[int]] = {}
    for topic, index in map(split, partitions):
        indexes.setdefault(topic, []).append(index)
    return indexes


class Probes:
    """Keeps asking each node of a cluster for end offsets and for the offsets of groups."""

    def __init__(self, cluster: Cluster, groups: Mapping[str, Sequence[str]]) -> None:
        self._cluster = cluster
        self._history = cluster.history
        self._groups = groups
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._follow_members, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _follow_members(self) -> None:
        threads: dict[Machine, threading.Thread] = {}
        while not self._stopping.wait(INTERVAL_S):
            for machine in set(self._cluster.machines) - threads.keys():
                threads[machine] = threading.Thread(target=self._probe, args=[machine], daemon=True)
                threads[machine].start()
        for thread in threads.values():
            thread.join()

    def _probe(self, machine: Machine) -> None:
        while machine in self._cluster.machines and not self._stopping.wait(INTERVAL_S / 5):
            with suppress(OSError), closing(connect(machine, ANSWER_S_MAX)) as wire:
                while not self._stopping.is_set():
                    self._ask_for_group_offsets(machine, wire)
                    for _ in range(ROUNDS_PER_GROUP_PROBE):
                        self._ask_for_ends(machine, wire)
                        time.sleep(INTERVAL_S)

    def _ask_for_ends(self, machine: Machine, wire: Wire) -> None:
        topics = [
            {"name": topic, "partitions": [{"partition_index": index, "timestamp": LATEST} for index in indexes]}
            for topic, indexes in _by_topic(self._cluster.partitions).items()
        ]
        start = self._history.now()
        answer = wire.call("ListOffsets", replica_id=-1, topics=topics, timeout_ms=1000)
        if offsets := _offsets(answer.topics, "offset"):
            self._history.add(EndOffsets(machine.name, start, offsets))

    def _ask_for_group_offsets(self, machine: Machine, wire: Wire) -> set[str]:
        """Returns the groups for which it answered in full."""
        groups: list[dict[str, Any]] = [
            {"group_id": group, "topics": [{"name": t, "partition_indexes": i} for t, i in _by_topic(asked).items()]}
            for group, asked in self._groups.items()
        ]
        start, answered = self._history.now(), set()
        # A transaction is acknowledged before its offsets are stable.
        for group in wire.call("OffsetFetch", OFFSET_FETCH, groups=groups, require_stable=True).groups:
            if group.error_code == Error.NONE and (offsets := _offsets(group.topics, "committed_offset")):
                self._history.add(GroupOffsets(machine.name, group.group_id, start, self._history.now(), offsets))
                answered |= {group.group_id} if len(offsets) == len(self._groups[group.group_id]) else set()
        return answered

    def read_groups(self) -> None:
        """Asks until each group's offsets have been heard once more."""
        unheard = set(self._groups)

        def lacking() -> str:
            for machine in self._cluster.machines:
                with closing(connect(machine)) as wire:
                    unheard.difference_update(self._ask_for_group_offsets(machine, wire))
            return ", ".join(sorted(unheard))

        self._cluster.wait("every group's offsets are stable", lacking)


def _offsets(topics: list[SimpleNamespace], name: str) -> dict[str, int]:
    partitions = ((f"{topic.name}:{each.partition_index}", each) for topic in topics for each in topic.partitions)
    return {partition: getattr(each, name) for partition, each in partitions if each.error_code == Error.NONE}


def read_replicas(cluster: Cluster) -> None:
    """Adds every copy of every partition to the history. Nothing may be writing."""
    for partition in cluster.partitions:
        replicas: list[Replica] = []
        try:
            cluster.wait(f"every copy of {partition} is read", partial(_read_copies, cluster, partition, replicas))
        finally:
            for replica in replicas:
                cluster.history.add(replica)


def _read_copies(cluster: Cluster, partition: str, replicas: list[Replica]) -> str | None:
    described = cluster.metadata(cluster.machines[0])[partition]
    holders = [machine for machine in cluster.machines if machine.id in described.replica_nodes]
    replicas.clear()
    for machine in sorted(holders, key=lambda machine: machine.id != described.leader_id):
        replicas.append(_read_copy(machine, partition))
    ends = {replica.node: replica.end_offset for replica in replicas}
    # A follower may not have heard yet how far the log is committed.
    return f"they end at {ends}" if len(set(ends.values())) != 1 else None


def _fetches(machine: Machine, partition: str) -> Iterator[tuple[SimpleNamespace, list[Any]]]:
    (topic, index), offset = split(partition), 0
    while True:
        asked = {"partition": index, "fetch_offset": offset, "partition_max_bytes": 1 << 20}
        topics, rack = [{"topic": topic, "partitions": [asked]}], machine.broker.settings["broker.rack"]
        whole = call(machine, "Fetch", FETCH, topics=topics, isolation_level=READ_COMMITTED, rack_id=rack)
        answer = only(only(whole.responses).partitions)
        if answer.error_code != Error.NONE:
            raise OSError(f"{machine.name} answers {Error(answer.error_code).name} at {offset}")
        if answer.last_stable_offset != answer.high_watermark:
            raise OSError(f"{machine.name} has a transaction open at {answer.last_stable_offset}")
        if offset >= answer.high_watermark:
            return
        try:
            batches = read_batches(answer.records or b"")
        except AssertionError as error:
            raise OSError(f"{machine.name} served damage: {error}") from None
        if not batches:
            raise OSError(f"{machine.name} has nothing at {offset}, below its end of {answer.high_watermark}")
        yield answer, batches
        offset = batches[-1].last_offset + 1


def _read_copy(machine: Machine, partition: str) -> Replica:
    replica = Replica(machine.name, partition, 0, [])
    for answer, batches in _fetches(machine, partition):
        # As a consumer does it: a producer's batches are skipped from where the broker says, up to its next marker.
        aborted = sorted((each.first_offset, each.producer_id) for each in answer.aborted_transactions or [])
        skipped = set()
        for batch in batches:
            while aborted and aborted[0][0] <= batch.last_offset:
                skipped.add(aborted.pop(0)[1])
            header = (batch.base_offset, batch.leader_epoch, batch.attributes, batch.max_timestamp, batch.producer)
            replica.checksum = zlib.crc32(repr(header).encode() + batch.payload, replica.checksum)
            replica.end_offset = batch.last_offset + 1
            if batch.attributes & CONTROL:
                skipped.discard(batch.producer[0])
                continue
            is_visible = not (batch.attributes & TRANSACTIONAL and batch.producer[0] in skipped)
            replica.records += [(r.offset, int(r.key or -1), batch.leader_epoch, is_visible) for r in batch.records]
    return replica
