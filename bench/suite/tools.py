"""Kafka's own ProducerPerformance and ConsumerPerformance, with their defaults."""

import re

from harness import installs
from harness.brokers import HOST
from harness.installs import SetupError
from suite.results import Figures
from suite.servers import Topic

RECORD_BYTES = 1000
# What Kafka's scripts give its tools.
JVM_OPTIONS = ("-Xmx512M", "-XX:+UseG1GC")


def _tool(name: str, topic: Topic, records: int, *options: str) -> str:
    """The last line of its output, which has the totals."""
    broker = topic.server.broker
    way = [f"--bootstrap-server={broker.address}"]
    if "SSL" in broker.ports:
        way = [f"--bootstrap-server={HOST}:{broker.ports['SSL']}"]
        trust = ("ssl.truststore.type=PEM", f"ssl.truststore.location={broker.directory / 'ca.crt'}")
        file = broker.directory / "tool.properties"
        file.write_text("\n".join(("security.protocol=SSL", *trust)))
        way.append(f"--command-config={file}")
    java = installs.java(f"org.apache.kafka.tools.{name}", JVM_OPTIONS)
    return installs.run(*java, *way, f"--topic={topic.name}", f"--num-records={records}", *options).splitlines()[-1]


def measure(topic: Topic, records: int) -> Figures:
    cpu_s = topic.server.process.cpu_s()
    sent = _tool("ProducerPerformance", topic, records, f"--record-size={RECORD_BYTES}", "--throughput=-1")
    read = _tool("ConsumerPerformance", topic, records).split(", ")
    cpu_s = topic.server.process.cpu_s() - cpu_s
    produced = re.match(rf"{records} records sent, ([\d.]+) records/sec", sent)
    if not produced or topic.records() != records or read[4] != str(records):
        raise SetupError(f"the tools did not move {records} records through {topic.server.name}:\n{sent}\n{read}")
    return {
        "produced MB/s": float(produced[1]) * RECORD_BYTES / 1e6,
        # The last column leaves out the time to join the group.
        "consumed MB/s": float(read[-1]) * RECORD_BYTES / 1e6,
        "CPU s/GB": cpu_s / (records * RECORD_BYTES / 1e9),
    }
