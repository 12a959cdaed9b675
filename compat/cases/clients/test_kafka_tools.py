"""The Java client, through Kafka's own command-line tools and clients/java."""

import json
import re

import pytest

from harness import installs
from harness.batches import CODECS
from harness.errors import Error
from harness.groups import Member
from harness.programs import output_of, run_program
from harness.transactions import Transactor, committed_values
from harness.waiting import eventually
from harness.wire import EARLIEST, TOPIC, unique

CONSOLE_CONSUMER = "consumer.ConsoleConsumer"
GROUPS = "consumer.group.ConsumerGroupCommand"


@pytest.fixture
def command(address):
    def command(name, arguments):
        return [*installs.java(f"org.apache.kafka.tools.{name}"), *arguments.split(), "--bootstrap-server", address]

    return command


@pytest.fixture
def tool(command):
    return lambda name, arguments="", stdin="": output_of(command(name, arguments), stdin)


@pytest.fixture(scope="module")
def round_trip():
    return installs.java_client("RoundTrip")


def test_the_client_with_every_codec(round_trip, address, wire, group):
    topic = wire.create(3)
    output_of([*round_trip, address, topic.name, group.id])
    assert {batch.codec for partition in range(3) for batch in wire.batches(topic, partition)} == set(CODECS)


def test_the_console_producer_and_consumer(tool, topic, group):
    tool("ConsoleProducer", f"--topic {topic.name} --reader-property parse.key=true", "a\t1\nb\t2\n")
    arguments = f"--topic {topic.name} --group {group.id} --from-beginning --max-messages 2"
    assert tool(CONSOLE_CONSUMER, f"{arguments} --formatter-property print.key=true").endswith("a\t1\nb\t2\n")
    assert group.committed(topic) == 2


@pytest.mark.slow
def test_topics(tool, command, wire, nodes):
    name = unique("topic")
    tool("TopicCommand", f"--create --topic {name} --partitions 2 --config retention.ms=5000000")
    again = run_program(command("TopicCommand", f"--create --topic {name}"))
    assert (again.returncode, "already exists" in again.stdout) == (1, True)
    tool("TopicCommand", f"--alter --topic {name} --partitions 3")
    wire.await_partitions(name, 3)
    described = tool("TopicCommand", f"--describe --topic {name}")
    heading = rf"PartitionCount: 3\s+ReplicationFactor: {min(nodes, 3)}\s+Configs: .*retention.ms=5000000"
    assert re.search(heading, described)
    assert len(re.findall(r"Partition: \d\s+Leader: \d\s+Replicas: [\d,]+\s+Isr: \d", described)) == 3
    assert name in tool("TopicCommand", "--list").splitlines()
    tool("TopicCommand", f"--delete --topic {name}")
    eventually("the topic is gone", lambda: wire.metadata(name).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION)


@pytest.mark.slow
def test_configs(tool, wire, topic):
    tool("ConfigCommand", f"--topic {topic.name} --alter --add-config flush.ms=7,cleanup.policy=[compact,delete]")
    wire.await_config(TOPIC, topic.name, "flush.ms", "7")
    tool("ConfigCommand", f"--topic {topic.name} --alter --delete-config flush.ms")
    wire.await_config(TOPIC, topic.name, "flush.ms", str(2**63 - 1))
    described = tool("ConfigCommand", f"--topic {topic.name} --describe")
    assert re.findall(r"(?m)^\s+(\S+) sensitive=false", described) == ["cleanup.policy=compact,delete"]
    assert "DEFAULT_CONFIG:log.cleanup.policy=delete" in described
    broker = tool("ConfigCommand", "--broker 0 --describe --all")
    assert "STATIC_BROKER_CONFIG:log.retention.check.interval.ms=500" in broker


@pytest.mark.slow
def test_consumer_groups(tool, wire, topic, group):
    wire.append(topic, *[b"a"] * 10)
    assert group.commit(topic, 4) == Error.NONE
    assert group.id in tool(GROUPS, "--list").splitlines()
    assert re.search(rf"{topic.name}\s+0\s+4\s+10\s+6\s", tool(GROUPS, f"--describe --group {group.id}"))
    tool(GROUPS, f"--reset-offsets --group {group.id} --topic {topic.name} --shift-by 3 --execute")
    assert group.committed(topic) == 7
    tool(GROUPS, f"--delete-offsets --group {group.id} --topic {topic.name}")
    assert group.committed(topic) == -1
    assert "was successful" in tool(GROUPS, f"--delete --group {group.id}")


@pytest.mark.slow
def test_groups_of_any_kind(tool, group, connect):
    Member(group, connect()).settle()
    assert re.search(rf"{group.id}\s+Classic\s+opaque", tool("GroupsCommand", "--list"))


@pytest.mark.slow
def test_delete_records_and_get_offsets(tool, wire, topic, tmp_path):
    wire.append(topic, *[b"a"] * 10)
    plan = tmp_path / "offsets.json"
    plan.write_text(json.dumps({"version": 1, "partitions": [{"topic": topic.name, "partition": 0, "offset": 3}]}))
    assert "low_watermark: 3" in tool("DeleteRecordsCommand", f"--offset-json-file {plan}")
    assert wire.offset(topic, EARLIEST) == 3
    for time, offset in (("earliest", 3), ("latest", 10)):
        assert tool("GetOffsetShell", f"--topic {topic.name} --time {time}") == f"{topic.name}:0:{offset}\n"


@pytest.mark.slow
def test_log_dirs(tool, wire, topic):
    wire.append(topic, b"x" * 1000)
    report = json.loads(tool("LogDirsCommand", f"--describe --topic-list {topic.name}").splitlines()[-1])
    [partition] = report["brokers"][0]["logDirs"][0]["partitions"]
    assert (partition["partition"], partition["size"]) == (f"{topic.name}-0", len(wire.fetch(topic, 0).records))


@pytest.mark.slow
def test_broker_api_versions(tool):
    assert "Fetch(1): 4 to 18 [usable: 18]" in tool("BrokerApiVersionsCommand")


@pytest.mark.slow
def test_cluster(tool, wire):
    assert tool("ClusterTool", "cluster-id").split()[-1] == wire.call("Metadata", topics=[]).cluster_id
    assert re.search(wire.address.replace(":", r"\s+"), tool("ClusterTool", "list-endpoints"))


@pytest.mark.slow
def test_the_performance_tools(tool, wire):
    topic = wire.create(4)
    sent = tool("ProducerPerformance", f"--topic {topic.name} --num-records 20000 --record-size 500 --throughput -1")
    assert sent.splitlines()[-1].startswith("20000 records sent")
    read = tool("ConsumerPerformance", f"--topic {topic.name} --num-records 20000 --timeout 60000")
    assert read.splitlines()[-1].split(", ")[4] == "20000"
    arguments = f"--topic {wire.create().name} --num-records 100 --producer-acks all --record-size 100"
    assert "Percentiles" in tool("EndToEndLatency", arguments)


@pytest.mark.slow
@pytest.mark.parametrize("assignor", ["RangeAssignor", "CooperativeStickyAssignor"])
def test_the_verifiable_producer_and_consumer(tool, wire, group, assignor):
    def events(output, name):
        return [event for event in map(json.loads, output.splitlines()) if event["name"] == name]

    def placed(records):
        return sorted((record["partition"], record["offset"], record["value"]) for record in records)

    topic = wire.create(3)
    arguments = f"--topic {topic.name} --max-messages 1000"
    sent = placed(events(tool("VerifiableProducer", f"{arguments} --repeating-keys 50"), "producer_send_success"))
    strategy = f"--assignment-strategy org.apache.kafka.clients.consumer.{assignor}"
    read = tool(
        "VerifiableConsumer", f"{arguments} --group-id {group.id} --group-protocol classic {strategy} --verbose"
    )
    assert (len(sent), placed(events(read, "record_data"))) == (1000, sent)
    assert {event["success"] for event in events(read, "offsets_committed")} == {True}


@pytest.mark.slow
def test_the_client_compatibility_test(start_broker, connect):
    # The tool makes a topic of a fixed name, so it gets a broker of its own.
    broker = start_broker()
    topic = connect(broker).create()
    features = ["offsets-for-times", "cluster-id", "create-topics", "describe-configs", "idempotent-producer"]
    arguments = [f"--{feature}-supported=true" for feature in features]
    arguments += ["--describe-acls-supported=true", "--expect-record-too-large-exception=false"]
    arguments += [f"--num-cluster-nodes={len(broker.peers)}", f"--topic={topic.name}"]
    arguments += [f"--bootstrap-server={broker.address}"]
    assert "SUCCESS." in output_of([*installs.java("org.apache.kafka.tools.ClientCompatibilityTest"), *arguments])


@pytest.mark.slow
def test_the_transactions_tool(address, wire, topic):
    def tool(arguments):
        command = installs.java("org.apache.kafka.tools.TransactionsCommand")
        return output_of([*command, "--bootstrap-server", address, *arguments.split()])

    stuck, place = Transactor(wire).started(), f"--topic {topic.name} --partition 0"
    stuck.write(topic, b"stuck")
    wire.append(topic, b"behind")
    assert re.search(rf"{stuck.id}\s+\d\s+{stuck.producer_id}\s+Ongoing", tool("list"))
    assert re.search(rf"Ongoing\s+120000\s.*{topic.name}-0", tool(f"describe --transactional-id {stuck.id}"))
    assert re.search(rf"(?m)^{stuck.producer_id}\s+0\s+-1\s+0\s+\d+\s+0\s*$", tool(f"describe-producers {place}"))
    assert topic.name not in tool(f"find-hanging {place} --max-transaction-timeout 0"), "its coordinator knows it"
    assert committed_values(wire, topic) == []
    tool(f"abort {place} --start-offset 0")
    assert committed_values(wire, topic) == [b"behind"]


@pytest.mark.slow
def test_the_transaction_log_has_kafkas_layout(start_broker, connect):
    broker = start_broker({"transaction.state.log.num.partitions": "1"})
    wire = connect(broker)
    topic, transactor = wire.create(), Transactor(wire).started()
    transactor.write(topic, b"a")
    transactor.finish(True)
    command = [*installs.java(f"org.apache.kafka.tools.{CONSOLE_CONSUMER}"), "--bootstrap-server", broker.address]
    command += ["--topic", "__transaction_state", "--from-beginning", "--max-messages", "4"]
    output = output_of([*command, "--formatter", "org.apache.kafka.tools.consumer.TransactionLogMessageFormatter"])
    assert output.count(f'"transactionalId":"{transactor.id}"') == 4
    states = re.findall(r'"producerEpoch":(\d).*?"transactionStatus":"(\w+)"', output)
    assert states == [("0", "Empty"), ("0", "Ongoing"), ("1", "PrepareCommit"), ("1", "CompleteCommit")]
    assert f'"transactionPartitions":[{{"topic":"{topic.name}","partitionIds":[0]}}]' in output
