"""The requests that many raw cases share. Each returns the broker's own answer, cut down to the one item asked for."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from harness import schemas
from harness.batches import Batch, Record, batch, read_batches, records_of
from harness.connection import Connection
from harness.errors import Error
from harness.waiting import eventually

TIMEOUT_MS = 60_000
LATEST, EARLIEST, MAX_TIMESTAMP, EARLIEST_LOCAL, LATEST_TIERED, EARLIEST_PENDING_UPLOAD = -1, -2, -3, -4, -5, -6
READ_COMMITTED = 1
TOPIC, BROKER, GROUP = 2, 4, 32
SET, DELETE, APPEND, SUBTRACT = range(4)

Configs = Mapping[str, str | None]


def unique(prefix: str) -> str:
    """A name that no other case on the shared broker has."""
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


@dataclass(frozen=True)
class Topic:
    name: str
    id: uuid.UUID

    @staticmethod
    def missing() -> "Topic":
        return Topic(unique("missing"), uuid.uuid4())


def named(configs: Configs) -> list[dict[str, Any]]:
    return [{"name": name, "value": value} for name, value in configs.items()]


def new_topic(name: str, partitions: int = 1, configs: Configs | None = None, **fields: Any) -> dict[str, Any]:
    defaults = {"num_partitions": partitions, "replication_factor": -1, "configs": named(configs or {})}
    return {"name": name} | defaults | fields


def produce_fields(topic: Topic, data: Mapping[int, bytes | None], acks: int = -1) -> dict[str, Any]:
    partitions = [{"index": partition, "records": records} for partition, records in data.items()]
    topics = [{"name": topic.name, "topic_id": topic.id, "partition_data": partitions}]
    return {"acks": acks, "timeout_ms": TIMEOUT_MS, "topic_data": topics}


def fetch_fields(topic: Topic, offsets: Mapping[int, int], **partition_fields: Any) -> dict[str, Any]:
    each = {"partition_max_bytes": 1 << 20} | partition_fields
    partitions = [{"partition": partition, "fetch_offset": offset} | each for partition, offset in offsets.items()]
    return {"topics": [{"topic": topic.name, "topic_id": topic.id, "partitions": partitions}] if offsets else []}


def only(items: list[SimpleNamespace]) -> SimpleNamespace:
    assert len(items) == 1, items
    return items[0]


class Wire(Connection):
    def advertised(self) -> dict[str, range]:
        names = schemas.api_names()
        apis = self.call("ApiVersions", 0).api_keys
        return {names.get(a.api_key, str(a.api_key)): range(a.min_version, a.max_version + 1) for a in apis}

    def try_create(self, topic: Mapping[str, Any], version: int | None = None, **fields: Any) -> SimpleNamespace:
        return only(self.call("CreateTopics", version, topics=[topic], **fields).topics)

    def placement(self, partitions: int) -> dict[str, Any]:
        """The fields with which `create` says where a topic goes."""
        return {}

    def create(self, partitions: int = 1, configs: Configs | None = None, name: str | None = None) -> Topic:
        """Creates a topic and waits until every partition is served."""
        created = self.try_create(new_topic(name or unique("topic"), partitions, configs) | self.placement(partitions))
        assert created.error_code == Error.NONE, created
        topic = Topic(created.name, created.topic_id)
        self.await_partitions(topic.name, partitions)
        return topic

    def await_partitions(self, name: str, count: int) -> None:
        def served(partition: int) -> bool:
            asked = [{"partition_index": partition, "timestamp": LATEST}]
            answer = self.call("ListOffsets", replica_id=-1, topics=[{"name": name, "partitions": asked}])
            return not only(only(answer.topics).partitions).error_code

        eventually(f"{name} is served", lambda: all(map(served, range(count))))

    def delete(self, name: str) -> None:
        deleted = only(self.call("DeleteTopics", topics=[{"name": name}], timeout_ms=TIMEOUT_MS).responses)
        assert deleted.error_code == Error.NONE, deleted
        eventually(f"{name} is gone", lambda: self.metadata(name).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION)

    def metadata(self, name: str, version: int | None = None, *, create: bool = False) -> SimpleNamespace:
        return only(self.call("Metadata", version, topics=[{"name": name}], allow_auto_topic_creation=create).topics)

    def produce(
        self, topic: Topic, records: bytes | None, partition: int = 0, *, version: int | None = None, acks: int = -1
    ) -> SimpleNamespace:
        answer = self.call("Produce", version, **produce_fields(topic, {partition: records}, acks))
        return only(only(answer.responses).partition_responses)

    def append(self, topic: Topic, *values: Record | bytes, partition: int = 0, **batch_fields: Any) -> int:
        """Writes one batch, which must succeed, and returns its offset."""
        answer = self.produce(topic, batch(*values, **batch_fields), partition)
        assert answer.error_code == Error.NONE, answer
        return int(answer.base_offset)

    def new_producer(self) -> int:
        def attempt() -> SimpleNamespace | None:
            answer = self.call("InitProducerId", transactional_id=None)
            return None if answer.error_code == Error.COORDINATOR_LOAD_IN_PROGRESS else answer

        answer = eventually("a producer id is given", attempt)
        assert (answer.error_code, answer.producer_epoch) == (Error.NONE, 0)
        return int(answer.producer_id)

    def fetch(
        self, topic: Topic, offset: int, partition: int = 0, *, version: int | None = None, **fields: Any
    ) -> SimpleNamespace:
        """`fields` are those of the request or of its partition."""
        own = ("partition_max_bytes", "current_leader_epoch", "last_fetched_epoch")
        asked = fetch_fields(topic, {partition: offset}, **{name: fields.pop(name) for name in own if name in fields})
        answer = self.call("Fetch", version, **asked, **fields)
        assert answer.error_code == Error.NONE, answer
        return only(only(answer.responses).partitions)

    def batches(self, topic: Topic, partition: int = 0) -> list[Batch]:
        """All that a partition holds."""
        offset = self.offset(topic, EARLIEST, partition)
        found: list[Batch] = []
        while True:
            answer = self.fetch(topic, offset, partition)
            assert answer.error_code == Error.NONE, answer
            if offset >= answer.high_watermark:
                return found
            found += read_batches(answer.records)
            offset = found[-1].last_offset + 1

    def records(self, topic: Topic, partition: int = 0) -> list[Record]:
        return records_of(self.batches(topic, partition))

    def values(self, topic: Topic, partition: int = 0) -> list[bytes | None]:
        return [record.value for record in self.records(topic, partition)]

    def list_offset(
        self, topic: Topic, time: int, partition: int = 0, *, version: int | None = None, epoch: int = -1, **fields: Any
    ) -> SimpleNamespace:
        asked = [{"partition_index": partition, "timestamp": time, "current_leader_epoch": epoch}]
        topics = [{"name": topic.name, "partitions": asked}]
        answer = self.call("ListOffsets", version, replica_id=-1, topics=topics, timeout_ms=TIMEOUT_MS, **fields)
        return only(only(answer.topics).partitions)

    def offset(self, topic: Topic, time: int = LATEST, partition: int = 0) -> int:
        answer = self.list_offset(topic, time, partition)
        assert answer.error_code == Error.NONE, answer
        return int(answer.offset)

    def leader_epoch(self, topic: Topic) -> int:
        return int(self.metadata(topic.name).partitions[0].leader_epoch)

    def delete_records(
        self, topic: Topic, offset: int, partition: int = 0, *, version: int | None = None
    ) -> SimpleNamespace:
        topics = [{"name": topic.name, "partitions": [{"partition_index": partition, "offset": offset}]}]
        return only(only(self.call("DeleteRecords", version, topics=topics, timeout_ms=TIMEOUT_MS).topics).partitions)

    def describe_configs(
        self, kind: int, name: str, keys: list[str] | None = None, *, version: int | None = None, **fields: Any
    ) -> SimpleNamespace:
        resource = {"resource_type": kind, "resource_name": name, "configuration_keys": keys}
        return only(self.call("DescribeConfigs", version, resources=[resource], **fields).results)

    def config(self, kind: int, name: str, key: str) -> SimpleNamespace:
        return only(self.describe_configs(kind, name, [key], include_synonyms=True).configs)

    def await_config(self, kind: int, name: str, key: str, value: str) -> SimpleNamespace:
        eventually(f"{key} is {value}", lambda: self.config(kind, name, key).value == value)
        return self.config(kind, name, key)

    def alter(
        self, kind: int, name: str, *changes: tuple[str, int, str | None], version: int | None = None, **fields: Any
    ) -> int:
        """Sends IncrementalAlterConfigs and returns its error code."""
        configs = [{"name": key, "config_operation": operation, "value": value} for key, operation, value in changes]
        resources = [{"resource_type": kind, "resource_name": name, "configs": configs}]
        return int(
            only(self.call("IncrementalAlterConfigs", version, resources=resources, **fields).responses).error_code
        )
