"""kafka-python."""

from contextlib import closing
from itertools import islice

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource
from kafka.errors import TopicAlreadyExistsError

from harness.batches import CODECS, Record, now_ms
from harness.waiting import eventually
from harness.wire import TOPIC, only, unique


@pytest.fixture
def client(address, cleanup):
    def client(kind, *topics, **settings):
        if kind is KafkaConsumer:
            settings |= {"auto_offset_reset": "earliest", "enable_auto_commit": False, "consumer_timeout_ms": 60_000}
        return cleanup.enter_context(closing(kind(*topics, bootstrap_servers=address, **settings)))

    return client


@pytest.mark.parametrize("codec", CODECS)
def test_a_producer_and_a_group(client, wire, group, codec):
    topic = wire.create(3)
    producer = client(KafkaProducer, compression_type=None if codec == "none" else codec, linger_ms=20)
    records = [(b"%d " % n * 50, b"%d" % n, [("header", b"value")]) for n in range(300)]
    futures = [producer.send(topic.name, *record) for record in records]
    sent = {(future.get().partition, future.get().offset): r for future, r in zip(futures, records, strict=True)}

    consumer = client(KafkaConsumer, topic.name, group_id=group.id)
    assert {(m.partition, m.offset): (m.value, m.key, m.headers) for m in islice(consumer, 300)} == sent
    consumer.commit()
    assert sum(group.committed(topic, partition) for partition in range(3)) == 300


def test_a_client_held_to_the_versions_of_kafka_2_1(client, topic, group):
    old = {"api_version": (2, 1)}
    assert client(KafkaProducer, **old).send(topic.name, b"old").get().offset == 0
    consumer = client(KafkaConsumer, topic.name, group_id=group.id, **old)
    assert next(consumer).value == b"old"
    consumer.commit()
    assert group.committed(topic) == 1


def test_seeking_by_time(client, wire, topic):
    start, partition = now_ms() - 1000, TopicPartition(topic.name, 0)
    wire.append(topic, *(Record(b"%d" % n, timestamp=start + n) for n in range(5)))
    consumer = client(KafkaConsumer)
    consumer.assign([partition])
    assert (consumer.beginning_offsets([partition]), consumer.end_offsets([partition])) == (
        {partition: 0},
        {partition: 5},
    )
    assert consumer.offsets_for_times({partition: start + 9}) == {partition: None}
    consumer.seek(partition, consumer.offsets_for_times({partition: start + 3})[partition].offset)
    assert next(consumer).value == b"3"


def test_administering_a_topic(client, wire):
    admin, name = client(KafkaAdminClient), unique("topic")
    admin.create_topics({name: {"num_partitions": 2, "replication_factor": 1}})
    with pytest.raises(TopicAlreadyExistsError):
        admin.create_topics([name])
    admin.create_partitions({name: 3})
    wire.await_partitions(name, 3)
    assert len(only(admin.describe_topics([name]))["partitions"]) == 3
    admin.alter_configs([ConfigResource("topic", name, {"flush.ms": "7"})])
    wire.await_config(TOPIC, name, "flush.ms", "7")
    assert admin.describe_configs([ConfigResource("topic", name)])["topic"][name]["flush.ms"]["value"] == "7"
    admin.delete_topics([name])
    eventually("the topic is gone", lambda: name not in admin.list_topics())


def test_administering_a_group(client, wire, topic, group):
    admin, consumer = client(KafkaAdminClient), client(KafkaConsumer, topic.name, group_id=group.id)
    wire.append(topic, b"a")
    next(consumer)
    consumer.commit()
    assert admin.describe_groups([group.id])[group.id]["group_state"] == "Stable"
    assert group.id in [each["group_id"] for each in admin.list_groups()]
    assert admin.list_group_offsets(group.id)[group.id][TopicPartition(topic.name, 0)].offset == 1
    consumer.close()
    group.await_state("Empty")
    admin.delete_groups([group.id])
    assert group.committed(topic) == -1
