"""Lets a raw case that was written for one broker run against a cluster.

Each request goes to the leader of the first partition that it names, or to the coordinator of its group or
transactional id. Any other goes to the broker that the case connected to. Nothing is retried.
"""

import itertools
from collections import deque
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from harness.connection import Connection
from harness.errors import Error
from harness.schemas import NO_ID
from harness.waiting import eventually
from harness.wire import Wire, only

GROUP, TRANSACTION = 0, 1

# The fields that hold a request's topics, a topic's partitions, and a partition's index.
BY_PARTITION = {
    "Produce": ("topic_data", "partition_data", "index"),
    "Fetch": ("topics", "partitions", "partition"),
    "ListOffsets": ("topics", "partitions", "partition_index"),
    "OffsetForLeaderEpoch": ("topics", "partitions", "partition"),
    "DeleteRecords": ("topics", "partitions", "partition_index"),
    "DescribeProducers": ("topics", "partition_indexes", ""),
}
BY_GROUP = {"JoinGroup", "SyncGroup", "Heartbeat", "LeaveGroup", "ConsumerGroupHeartbeat"}
BY_GROUP |= {"OffsetCommit", "OffsetFetch", "OffsetDelete", "TxnOffsetCommit"}
BY_TRANSACTION = ("InitProducerId", "AddPartitionsToTxn", "AddOffsetsToTxn", "EndTxn")
# Requests with many keys are split by coordinator: the type of the keys, and the fields that hold keys and answers.
BY_EACH_KEY = {
    "DescribeGroups": (GROUP, "groups", "groups"),
    "ConsumerGroupDescribe": (GROUP, "group_ids", "groups"),
    "DeleteGroups": (GROUP, "groups_names", "results"),
    "OffsetFetch": (GROUP, "groups", "groups"),
    "DescribeTransactions": (TRANSACTION, "transactional_ids", "transaction_states"),
    "AddPartitionsToTxn": (TRANSACTION, "transactions", "results_by_transaction"),
}
# These go to every broker, and this field of the answers is joined.
EVERYWHERE = {"ListGroups": "groups", "ListTransactions": "transaction_states"}


class ClusterWire(Wire):
    """With `gathers`, its topics have all partitions led by its own broker, so that one request can name several."""

    def __init__(self, address: str, *, gathers: bool) -> None:
        super().__init__(address)
        self._gathers = gathers
        self._directory = Connection(address)
        self._directory.client_id = b"compat-routing"
        self._others: dict[str, Connection] = {}
        # For the last request, and for each whose answer is to come. None is this connection.
        self._last: Connection | None = None
        self._pending: deque[Connection | None] = deque()

    def close(self) -> None:
        for connection in (self._directory, *self._others.values()):
            connection.close()
        super().close()

    def placement(self, partitions: int) -> dict[str, Any]:
        if not self._gathers:
            return {}
        brokers = sorted(self._brokers().items(), key=lambda broker: (broker[1] != self.address, broker[0]))
        replicas = [node for node, _ in brokers[:3]]
        lists = [{"partition_index": index, "broker_ids": replicas} for index in range(partitions)]
        return {"num_partitions": -1, "assignments": lists}

    def frame(self, api: str, version: int | None = None, **fields: Any) -> bytes:
        self._last = self._to(self._destination(api, fields))
        if fields.get("acks") != 0:
            self._pending.append(self._last)
        return Connection.frame(self._last or self, api, version, **fields)

    def send_frames(self, frames: bytes) -> None:
        Connection.send_frames(self._last or self, frames)

    def receive(self) -> SimpleNamespace:
        return Connection.receive(self._pending.popleft() or self)

    def is_silent_for(self, seconds: float) -> bool:
        return Connection.is_silent_for((self._pending[0] if self._pending else None) or self, seconds)

    def is_closed_without_answer(self) -> bool:
        return Connection.is_closed_without_answer(self._last or self)

    def call(self, api: str, version: int | None = None, **fields: Any) -> SimpleNamespace:
        if api in EVERYWHERE:
            return joined([self._ask(at, api, version, fields) for at in self._brokers().values()], EVERYWHERE[api])
        key_type, keys, answers = BY_EACH_KEY.get(api, (GROUP, "", ""))
        if len(fields.get(keys) or []) > 1:
            runs = itertools.groupby(fields[keys], lambda item: self._coordinator(key_type, key_of(item)))
            return joined([self._ask(at, api, version, fields | {keys: list(run)}) for at, run in runs], answers)
        return super().call(api, version, **fields)

    def _ask(self, address: str | None, api: str, version: int | None, fields: Mapping[str, Any]) -> SimpleNamespace:
        connection = self._to(address) or self
        Connection.send_frames(connection, Connection.frame(connection, api, version, **fields))
        return Connection.receive(connection)

    def _to(self, address: str | None) -> Connection | None:
        if address is None or address == self.address:
            return None
        if address not in self._others:
            self._others[address] = Connection(address)
        self._others[address].client_id = self.client_id
        return self._others[address]

    def _destination(self, api: str, fields: Mapping[str, Any]) -> str | None:
        key_type, keys, _ = BY_EACH_KEY.get(api, (GROUP, "", ""))
        if fields.get(keys):
            return self._coordinator(key_type, key_of(fields[keys][0]))
        if api in BY_GROUP:
            return self._coordinator(GROUP, fields.get("group_id", ""))
        if api in BY_TRANSACTION:
            name = fields.get("transactional_id", fields.get("v3_and_below_transactional_id"))
            return None if name is None else self._coordinator(TRANSACTION, name)
        if api in BY_PARTITION:
            topics, partitions, index = BY_PARTITION[api]
            for topic in fields.get(topics) or []:
                for each in topic.get(partitions) or []:
                    if leader := self._leader(topic, each.get(index, 0) if index else each):
                        return leader
        return None

    def _brokers(self) -> dict[int, str]:
        return {
            each.node_id: f"{each.host}:{each.port}" for each in self._directory.call("Metadata", topics=[]).brokers
        }

    def _leader(self, topic: Mapping[str, Any], index: int) -> str | None:
        """None if there is no such partition."""
        name = topic.get("name") or topic.get("topic")
        asked = {"name": name} if name else {"name": None, "topic_id": topic.get("topic_id", NO_ID)}

        def find() -> list[str | None]:
            answer = self._directory.call("Metadata", topics=[asked], allow_auto_topic_creation=False)
            partitions = [p for found in answer.topics for p in found.partitions if p.partition_index == index]
            leaders = [b for b in answer.brokers for partition in partitions if b.node_id == partition.leader_id]
            return [f"{leader.host}:{leader.port}" for leader in leaders] if partitions else [None]

        return eventually(f"partition {index} of {asked} has a leader", find)[0]

    def _coordinator(self, key_type: int, key: str) -> str | None:
        def find() -> SimpleNamespace | None:
            found = only(
                self._directory.call("FindCoordinator", key_type=key_type, coordinator_keys=[key]).coordinators
            )
            return None if found.error_code == Error.COORDINATOR_NOT_AVAILABLE else found

        found = eventually(f"{key} has a coordinator", find)
        return None if found.error_code else f"{found.host}:{found.port}"


def key_of(item: str | Mapping[str, Any]) -> str:
    return item if isinstance(item, str) else str(item.get("group_id", item.get("transactional_id", "")))


def joined(answers: list[SimpleNamespace], field: str) -> SimpleNamespace:
    """The first answer with an error, or else the first, with the items of all."""
    whole = next((answer for answer in answers if getattr(answer, "error_code", 0)), answers[0])
    setattr(whole, field, [item for answer in answers for item in getattr(answer, field)])
    return whole


def wire_to(address: str, nodes: int, *, gathers: bool = False) -> Wire:
    """To one of a cluster of `nodes`."""
    return Wire(address) if nodes == 1 else ClusterWire(address, gathers=gathers)
