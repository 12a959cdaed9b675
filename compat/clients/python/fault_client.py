"""librdkafka's part in the fault harness: it carries out the orders on stdin, which faults/clients.py defines."""

import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

POLL_WAIT_S = 0.25
CALL_S_MAX = 8.0


def settings_of(words: list[str]) -> dict[str, Any]:
    return dict(word.split("=", 1) for word in words)


class Actor:
    producer: Producer
    consumer: Consumer

    def __init__(self, name: str) -> None:
        self.name = name
        self.thread = ThreadPoolExecutor(1)
        # Where each partition that was read since the last commit goes on.
        self.positions: dict[tuple[str, int], int] = {}
        self.group_metadata: Any = None

    def answer(self, order: list[str]) -> None:
        try:
            answer = self.obey(order)
        except Exception as error:
            answer = f"failed # {error!r}"
        sys.stdout.write(f"{self.name} {' '.join(answer.splitlines())}\n")
        sys.stdout.flush()

    def obey(self, order: list[str]) -> str:
        match order:
            case ["producer", *settings]:
                self.producer = Producer(settings_of(settings))
            case ["transactor", *settings]:
                if self.group_metadata is None:
                    consumer = Consumer({"group.id": self.name, "log_level": 0})
                    self.group_metadata = consumer.consumer_group_metadata()
                    consumer.close()
                self.producer = Producer(settings_of(settings))
                self.producer.init_transactions(CALL_S_MAX)
            case ["reader", partitions, *settings]:
                self.consumer = Consumer({"group.id": "unused"} | settings_of(settings))
                pairs = (partition.split(":") for partition in partitions.split(","))
                self.consumer.assign([TopicPartition(topic, int(index), 0) for topic, index in pairs])
            case ["member", topics, *settings]:
                self.consumer = Consumer(settings_of(settings))
                self.consumer.subscribe(topics.split(","), on_revoke=self.forget, on_lost=self.forget)
            case ["send", *records]:
                return self.send(records)
            case ["transact", ending, offset, *records]:
                return self.transact(ending == "commit", offset, records)
            case ["poll"]:
                return self.poll()
            case ["commit"]:
                return self.commit()
            case _:
                raise ValueError(f"cannot {order}")
        return "ok"

    def send(self, records: list[str]) -> str:
        fates, errors = ["unknown"] * len(records), [""]

        def report(position: int, error: KafkaError | None, message: Message) -> None:
            if error:
                errors.append(str(error))  # The binding does not tell whether the record may have been written.
            else:
                offset = message.offset()
                fates[position] = str(-1 if offset is None else max(offset, -1))

        for position, record in enumerate(records):
            topic, index, key, size = record.split(":")
            try:
                self.producer.produce(
                    topic, b"v" * int(size), key.encode(), int(index), on_delivery=partial(report, position)
                )
            except (KafkaException, SystemError) as error:
                fates[position] = "failed"
                errors.append(str(error))
        try:
            self.producer.flush(4 * CALL_S_MAX)
        except (KafkaException, SystemError) as error:  # A fatal error is raised from a callback.
            errors.append(str(error))
        return f"ok {' '.join(fates)} # {errors[-1]}"

    def transact(self, commits: bool, offset: str, records: list[str]) -> str:
        self.producer.begin_transaction()
        answer = self.send(records)
        topic, index, number = offset.split(":")
        offsets = [TopicPartition(topic, int(index), int(number))]
        self.send_offsets(offsets)
        if error := answer.partition("#")[2].strip():
            return f"failed # {error}"
        if not commits:
            self.producer.abort_transaction(CALL_S_MAX)
            return "failed"
        try:
            self.producer.commit_transaction(CALL_S_MAX)
        except (KafkaException, SystemError) as error:
            must_abort = isinstance(error, KafkaException) and error.args[0].txn_requires_abort()
            return f"{'failed' if must_abort else 'unknown'} # {error}"
        return answer

    def send_offsets(self, offsets: list[TopicPartition]) -> None:
        """librdkafka ignores this call's timeout, and waits for ever for a coordinator that has left the metadata:
        https://github.com/confluentinc/librdkafka/issues/5511. So the producer is left behind, and fenced by the next.
        """
        producer, sent = self.producer, Future[None]()

        def send() -> None:
            try:
                producer.send_offsets_to_transaction(offsets, self.group_metadata, CALL_S_MAX)
                sent.set_result(None)
            except Exception as error:
                sent.set_exception(error)

        threading.Thread(target=send, daemon=True).start()
        sent.result(2 * CALL_S_MAX)

    def poll(self) -> str:
        words: list[str] = []
        deadline = time.monotonic() + POLL_WAIT_S
        while (wait_s := deadline - time.monotonic()) > 0 and (message := self.consumer.poll(wait_s)) is not None:
            if message.error():
                return f"ok {' '.join(words)} # {message.error()}"
            topic, index, offset, key = message.topic(), message.partition(), message.offset(), message.key()
            assert topic is not None
            assert index is not None
            assert offset is not None
            words.append(f"{topic}:{index}:{offset}:{int(key or -1)}")
            self.positions[topic, index] = offset + 1
        return f"ok {' '.join(words)}"

    def forget(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for partition in partitions:
            self.positions.pop((partition.topic, partition.partition), None)

    def commit(self) -> str:
        offsets = [TopicPartition(topic, index, offset) for (topic, index), offset in self.positions.items()]
        words = " ".join(f"{offset.topic}:{offset.partition}:{offset.offset}" for offset in offsets)
        self.positions.clear()
        try:
            results = self.consumer.commit(offsets=offsets, asynchronous=False) if offsets else []
        except KafkaException as error:
            return f"unknown {words} # {error}"
        errors = [result.error for result in results if result.error]
        return f"unknown {words} # {errors[0]}" if errors else f"ok {words}"


def main() -> None:
    actors: dict[str, Actor] = {}
    for name, *order in map(str.split, sys.stdin):
        if name not in actors:
            actors[name] = Actor(name)
        actors[name].thread.submit(actors[name].answer, order)


if __name__ == "__main__":
    main()
