"""Each node of three is stopped cleanly and started again, under load. No write may fail or be lost."""

import json
import subprocess
import threading
import time
from collections import defaultdict

import pytest

from harness.confluent import Confluent, take
from harness.starvation import ATTEMPTS_MAX, watch_for_starvation
from harness.waiting import WAIT_S_MAX, eventually
from harness.wire import LATEST

pytestmark = [pytest.mark.anabranch_only, pytest.mark.timeout(600)]

PARTITIONS = 6
WRITE_INTERVAL_S = 0.01
CLIENTS = ("idempotent", "plain", "ours")
# A node whose disk has stalled takes no leadership for 30 s, and a lane that keeps coming back waits up to 16 s more.
GIVE_BACK_S_MAX = 120


def is_healthy(broker):
    return json.loads(broker.admin_get("/v1/cluster/health_overview"))["is_healthy"]


def end_of(wire, topic, partition):
    def answer():
        found = wire.list_offset(topic, LATEST, partition)
        return None if found.error_code else found

    return eventually(f"partition {partition} is served", answer).offset


def test_a_rolling_restart_fails_no_write(start_cluster, connect, cleanup):
    brokers = start_cluster({"leader.imbalance.check.interval.seconds": "1"}, nodes=3)
    topic = connect(brokers[0]).create(PARTITIONS)
    addresses, name = ",".join(broker.address for broker in brokers), topic.name

    confluent, reports, stop = Confluent(addresses, cleanup), [], threading.Event()
    producers = {"idempotent": confluent.producer(enable_idempotence=True), "plain": confluent.producer(acks="all")}
    command = [brokers[0].product.binary, "topic", "produce", name, "--brokers", addresses]
    ours = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, bufsize=1)
    cleanup.callback(ours.kill)
    consumer, sent = confluent.consumer(), []
    consumer.subscribe([name])

    def write():
        while not stop.is_set():
            number = len(sent)
            for client, producer in producers.items():
                value, partition = f"{client} {number}", number % PARTITIONS
                producer.produce(name, value, partition=partition, on_delivery=lambda error, _: reports.append(error))
                producer.poll(0)
            ours.stdin.write(f"ours {number}\n")
            sent.append(number)
            time.sleep(WRITE_INTERVAL_S)

    def await_calm():
        goal = len(reports) + 100
        eventually("the cluster is healthy", lambda: all(map(is_healthy, brokers)))
        eventually("writes go on", lambda: len(reports) >= goal)
        eventually("each node leads a lane", lambda: all(it.metric("lanes_led") for it in brokers), GIVE_BACK_S_MAX)

    def hands_over_and_restarts(broker):
        was_starved = watch_for_starvation(brokers)
        await_calm()
        logged = len(broker.output())
        assert broker.stop() == 0
        said = broker.output()[logged:]
        has_handed_over = "handing over" in said and "stopping as a leader" not in said
        assert has_handed_over or was_starved(), said
        broker.start()
        return has_handed_over

    writer = threading.Thread(target=write)
    writer.start()
    cleanup.callback(stop.set)
    for broker in brokers:
        assert any(hands_over_and_restarts(broker) for _ in range(ATTEMPTS_MAX))
    await_calm()
    stop.set()
    writer.join()
    ours.stdin.close()
    assert ours.wait(WAIT_S_MAX) == 0
    assert [producer.flush(WAIT_S_MAX) for producer in producers.values()] == [0, 0]
    assert reports == [None] * (len(producers) * len(sent))

    wire = connect(brokers[0])
    ends = [end_of(wire, topic, index) for index in range(PARTITIONS)]
    read = defaultdict(list)
    for message in take(consumer, sum(ends)):
        client, number = message.value().decode().split()
        read[client].append(int(number))
    # A node that is starved of CPU loses its lease. That is no hand-over, so a plain producer may write twice.
    if any("resigning" in broker.output() for broker in brokers):
        read["plain"] = set(read["plain"])
    assert {client: sorted(numbers) for client, numbers in read.items()} == dict.fromkeys(CLIENTS, sent)
