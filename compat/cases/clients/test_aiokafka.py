"""aiokafka."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete

from harness.batches import CODECS
from harness.errors import Error
from harness.waiting import eventually
from harness.wire import Topic, unique


def member(address, topic, group):
    settings = {"auto_offset_reset": "earliest", "enable_auto_commit": False, "heartbeat_interval_ms": 200}
    return AIOKafkaConsumer(topic.name, bootstrap_servers=address, group_id=group.id, **settings)


@pytest.mark.parametrize("codec", CODECS)
def test_an_idempotent_producer_and_a_group(address, wire, group, codec):
    topic = wire.create(3)
    records = [(b"%d " % n * 50, b"%d" % n) for n in range(300)]

    async def run():
        settings = {"compression_type": None if codec == "none" else codec, "enable_idempotence": True}
        async with AIOKafkaProducer(bootstrap_servers=address, **settings) as producer:
            reports = await asyncio.gather(*[await producer.send(topic.name, *record) for record in records])
        async with member(address, topic, group) as consumer:
            messages = [await consumer.getone() for _ in records]
            await consumer.commit()
        sent = {(report.partition, report.offset): record for report, record in zip(reports, records, strict=True)}
        assert {(m.partition, m.offset): (m.value, m.key) for m in messages} == sent

    asyncio.run(run())
    assert sum(group.committed(topic, partition) for partition in range(3)) == 300


def test_members_come_and_go(address, wire, group):
    topic = wire.create(4)

    async def await_shares(members, sizes):
        async with asyncio.timeout(60):
            while [len(each.assignment()) for each in members] != sizes:
                await asyncio.sleep(0.05)
        assert len(set().union(*(each.assignment() for each in members))) == 4

    async def run():
        async with member(address, topic, group) as first:
            await await_shares([first], [4])
            async with member(address, topic, group) as second:
                await await_shares([first, second], [2, 2])
            await await_shares([first], [4])

    asyncio.run(run())


def test_administration(address, wire, group):
    name = unique("topic")
    partition = TopicPartition(name, 0)

    async def run():
        async with AsyncExitStack() as stack:
            admin = AIOKafkaAdminClient(bootstrap_servers=address)
            stack.push_async_callback(admin.close)
            await admin.start()
            await admin.create_topics([NewTopic(name, 1, 1)])
            await admin.create_partitions({name: NewPartitions(2)})
            wire.await_partitions(name, 2)
            topic = Topic(name, wire.metadata(name).topic_id)
            wire.append(topic, b"a", b"b")
            assert await admin.delete_records({partition: RecordsToDelete(1)}) == {partition: 1}
            assert group.commit(topic, 2) == Error.NONE
            assert (await admin.list_consumer_group_offsets(group.id))[partition].offset == 2
            await admin.delete_topics([name])

    asyncio.run(run())
    eventually("the topic is gone", lambda: wire.metadata(name).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION)
