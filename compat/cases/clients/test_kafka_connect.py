"""A distributed Kafka Connect worker, which keeps all that it knows in three compacted topics."""

import json
import subprocess
import urllib.request
from contextlib import suppress

import pytest

from harness import installs
from harness.brokers import HOST, START_S_MAX, free_port
from harness.waiting import WAIT_S_MAX, eventually
from harness.wire import Topic

STORES = ("config", "offset", "status")


class Worker:
    def __init__(self, address, directory):
        self.port, self.directory, self.process = free_port(), directory, None
        settings = {
            "bootstrap.servers": address,
            "group.id": "connect",
            "listeners": f"http://{HOST}:{self.port}",
            "key.converter": "org.apache.kafka.connect.storage.StringConverter",
            "value.converter": "org.apache.kafka.connect.storage.StringConverter",
            "plugin.discovery": "service_load",
            "offset.flush.interval.ms": 200,
            "scheduled.rebalance.max.delay.ms": 0,
        }
        each = {"replication.factor": 1, "partitions": 1, "segment.ms": 100, "min.cleanable.dirty.ratio": 0}
        for store in STORES:
            settings |= {f"{store}.storage.{key}": value for key, value in (each | {"topic": store}).items()}
        (directory / "worker.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

    def start(self):
        command = [*installs.connect_worker(), "worker.properties"]
        with (self.directory / "worker.log").open("ab") as log:
            self.process = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)

        def healthy():
            assert self.process.poll() is None, "the worker has ended"
            return self.ask("GET", "/health")

        eventually("the worker is healthy", healthy, START_S_MAX)

    def stop(self):
        self.process.terminate()
        self.process.wait(WAIT_S_MAX)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            print((self.directory / "worker.log").read_text()[-4000:])  # Shown if the case fails.

    def ask(self, method, path, body=None):
        """The answer of the REST API, or None while it refuses, as it does during a rebalance."""
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://{HOST}:{self.port}{path}", data, headers, method=method)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), opener.open(request, timeout=WAIT_S_MAX) as response:
            return json.load(response)
        return None

    def configure(self, config):
        eventually("the connector is taken", lambda: self.ask("PUT", f"/connectors/{config['name']}/config", config))


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_configs_and_offsets_survive_compaction_and_a_restart_of_worker_and_broker(
    start_broker, connect, cleanup, tmp_path
):
    broker = start_broker()
    wire, worker = connect(broker), Worker(broker.address, tmp_path)
    cleanup.callback(worker.kill)
    topic, source_file, sink_file = wire.create(), tmp_path / "in.txt", tmp_path / "out.txt"
    source = {"name": "in", "connector.class": "FileStreamSource", "file": str(source_file), "topic": topic.name}
    sink = {"name": "out", "connector.class": "FileStreamSink", "file": str(sink_file), "topics": topic.name}
    lines = []

    def pass_a_line_through():
        lines.append(f"line {len(lines)}\n")
        with source_file.open("a") as file:
            file.write(lines[-1])
        eventually("the line arrives", lambda: sink_file.exists() and sink_file.read_text().endswith(lines[-1]))

    def has_a_gap(store):
        stored = Topic(store, wire.metadata(store).topic_id)
        offsets = [record.offset for record in wire.records(stored)]
        return offsets != list(range(len(offsets)))

    def stores_are_compacted():
        source["batch.size"] = str(100 + len(lines))  # Kafka closes a segment only on a write.
        worker.configure(source)
        pass_a_line_through()
        return all(map(has_a_gap, STORES))

    worker.start()
    worker.configure(sink)
    eventually("the worker's topics are compacted", stores_are_compacted, 120)
    worker.stop()
    broker.kill()

    broker.start()
    worker.start()
    pass_a_line_through()
    assert [worker.ask("GET", f"/connectors/{name}/config") for name in ("in", "out")] == [source, sink]
    assert connect(broker).values(topic) == [line.strip().encode() for line in lines], "the source went on in place"
    assert sink_file.read_text() == "".join(lines), "and so did the sink"
