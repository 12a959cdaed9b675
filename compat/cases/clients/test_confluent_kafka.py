"""confluent-kafka, which wraps the current librdkafka."""

import pytest
from confluent_kafka import ConsumerGroupState, ConsumerGroupTopicPartitions, TopicCollection, TopicPartition
from confluent_kafka.admin import (
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from harness.batches import CODECS
from harness.confluent import take
from harness.waiting import WAIT_S_MAX, eventually
from harness.wire import TOPIC, Topic, only, unique


def result(futures):
    return only(list(futures.values())).result()


@pytest.mark.parametrize("codec", CODECS)
def test_an_idempotent_producer_and_a_group(confluent, wire, codec):
    topic = wire.create(4)
    records = [{"key": b"%d" % (n % 50), "value": b"%d " % n * 20, "headers": [("n", b"%d" % n)]} for n in range(5000)]
    reports = confluent.send(topic, records, compression_type=codec, enable_idempotence=True, batch_num_messages=50)
    consumer = confluent.consumer(check_crcs=True)
    consumer.subscribe([topic.name])
    messages = take(consumer, len(records))

    def placed(items):
        return {(item.partition(), item.offset()): (item.key(), item.value()) for item in items}

    assert placed(messages) == placed(reports)
    for partition in range(4):
        numbers = [int(message.headers()[0][1]) for message in messages if message.partition() == partition]
        assert numbers == sorted(set(numbers))


@pytest.mark.parametrize("acks", [0, 1])
def test_weaker_acks(confluent, topic, acks):
    producer = confluent.producer(acks=acks)
    for n in range(100):
        producer.produce(topic.name, b"%d" % n)
    assert producer.flush(WAIT_S_MAX) == 0
    assert [int(message.value()) for message in take(confluent.reader(topic), 100)] == list(range(100))


def test_producing_creates_a_topic(confluent):
    assert only(confluent.send(Topic.missing(), [{"value": b"a"}])).offset() == 0


def test_a_successor_resumes_at_the_commit(confluent, wire, topic, group):
    wire.append(topic, *[b"a"] * 10)
    for start in (0, 4):
        consumer = confluent.consumer(group_id=group.id)
        consumer.subscribe([topic.name])
        messages = take(consumer, 4)
        assert messages[0].offset() == start
        consumer.commit(messages[-1], asynchronous=False)
        consumer.close()


def test_a_pattern_finds_a_later_topic(confluent, wire):
    stem = unique("pattern")
    consumer = confluent.consumer(topic_metadata_refresh_interval_ms=500, metadata_max_age_ms=900_000)
    wire.append(wire.create(name=f"{stem}-1"), b"first")
    consumer.subscribe([f"^{stem}-.*"])
    assert only(take(consumer, 1)).value() == b"first"
    consumer.commit(asynchronous=False)
    wire.append(wire.create(name=f"{stem}-2"), b"second")
    assert only(take(consumer, 1)).value() == b"second"


def test_administering_a_topic(confluent, wire):
    admin, name = confluent.admin(), unique("topic")
    result(admin.create_topics([NewTopic(name, 2, config={"retention.ms": "5000000"})]))
    result(admin.create_partitions([NewPartitions(name, 3)]))
    wire.await_partitions(name, 3)
    assert len(result(admin.describe_topics(TopicCollection([name]))).partitions) == 3

    change = ConfigEntry("flush.ms", "7", incremental_operation=AlterConfigOpType.SET)
    result(admin.incremental_alter_configs([ConfigResource(ResourceType.TOPIC, name, incremental_configs=[change])]))
    wire.await_config(TOPIC, name, "flush.ms", "7")
    configs = result(admin.describe_configs([ConfigResource(ResourceType.TOPIC, name)])).values()
    own = {entry.name: entry.value for entry in configs if entry.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value}
    assert own == {"retention.ms": "5000000", "flush.ms": "7"}

    wire.append(Topic(name, wire.metadata(name).topic_id), b"a", b"b", b"c")
    assert result(admin.delete_records([TopicPartition(name, 0, 2)])).low_watermark == 2
    specs = (OffsetSpec.earliest(), OffsetSpec.latest())
    assert [result(admin.list_offsets({TopicPartition(name, 0): spec})).offset for spec in specs] == [2, 3]
    result(admin.delete_topics([name]))
    eventually("the topic is gone", lambda: name not in admin.list_topics(timeout=WAIT_S_MAX).topics)


def test_administering_a_group(confluent, wire, topic, group):
    admin, consumer = confluent.admin(), confluent.consumer(group_id=group.id, client_id="reader")
    wire.append(topic, b"a", b"b")
    result(
        admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group.id, [TopicPartition(topic.name, 0, 1)])])
    )
    consumer.subscribe([topic.name])
    assert only(take(consumer, 1)).value() == b"b"

    described = result(admin.describe_consumer_groups([group.id]))
    member = only(described.members)
    assert (described.state, member.client_id) == (ConsumerGroupState.STABLE, "reader")
    assert member.assignment.topic_partitions == [TopicPartition(topic.name, 0)]
    assert group.id in [each.group_id for each in admin.list_consumer_groups().result().valid]
    offsets = result(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group.id)]))
    assert only(offsets.topic_partitions).offset == 1

    consumer.unsubscribe()
    eventually("it has left", lambda: consumer.poll(0.05) is None and group.describe().group_state == "Empty")
    result(admin.delete_consumer_groups([group.id]))
    assert group.committed(topic) == -1


def test_describing_the_cluster(confluent, wire):
    cluster = confluent.admin().describe_cluster().result()
    assert cluster.cluster_id == wire.call("Metadata", topics=[]).cluster_id
    assert wire.address in [f"{node.host}:{node.port}" for node in cluster.nodes]
