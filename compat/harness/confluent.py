"""confluent-kafka clients (librdkafka) that close with their case, and fail it on any error that they report."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from harness.waiting import WAIT_S_MAX, eventually
from harness.wire import Topic, unique


class Confluent:
    """Settings are keywords, with underscores for dots."""

    def __init__(self, address: str, cleanup: ExitStack) -> None:
        self._address = address
        self._cleanup = cleanup
        self.errors: list[KafkaError] = []

    def _config(self, settings: dict[str, Any]) -> dict[str, Any]:
        config = {key if key.endswith("_cb") else key.replace("_", "."): value for key, value in settings.items()}
        return {"bootstrap.servers": self._address, "error_cb": self.errors.append} | config

    def admin(self) -> AdminClient:
        return self._cleanup.enter_context(AdminClient(self._config({})))

    def producer(self, **settings: Any) -> Producer:
        return Producer(self._config(settings))

    def consumer(self, **settings: Any) -> Consumer:
        defaults = {"group_id": unique("group"), "auto_offset_reset": "earliest", "enable_auto_commit": False}
        consumer = Consumer(
            self._config(defaults | {"heartbeat_interval_ms": 200, "fetch_wait_max_ms": 100} | settings)
        )
        self._cleanup.callback(consumer.close)
        return consumer

    def reader(self, topic: Topic, offset: int = 0, **settings: Any) -> Consumer:
        consumer = self.consumer(**settings)
        consumer.assign([TopicPartition(topic.name, 0, offset)])
        return consumer

    def send(self, topic: Topic, records: Iterable[dict[str, Any]], **settings: Any) -> list[Message]:
        """Produces the records, in as few batches as fit, and returns their delivery reports."""
        producer, count = self.producer(**({"linger_ms": 20_000} | settings)), 0
        reports: list[Message] = []
        producer.list_topics(topic.name, WAIT_S_MAX)
        for record in records:
            producer.produce(topic.name, on_delivery=lambda _, report: reports.append(report), **record)
            count += 1
        assert producer.flush(WAIT_S_MAX) == 0
        assert [report.error() for report in reports] == [None] * count
        return reports


def take(consumer: Consumer, count: int) -> list[Message]:
    messages: list[Message] = []

    def enough() -> bool:
        messages.extend(consumer.consume(count - len(messages), 0.1))
        assert not any(message.error() for message in messages), [message.error() for message in messages]
        return len(messages) == count

    eventually(f"{count} records have come", enough)
    return messages
