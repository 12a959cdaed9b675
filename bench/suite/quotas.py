"""How closely a quota or a node's limit holds, against four connections that ignore the delays they are told."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from harness import installs
from harness.wire import BROKER, DELETE, SET, Wire, only
from suite import builds, usage
from suite.brokers import BULK
from suite.results import Results
from suite.servers import Server, Topic

BYTES_PER_S = 20_000_000
FILL_BYTES = 100_000_000
# The command of each workload, and the quota or setting that limits it.
LOADS = {
    "producer-quota": ("produce", "producer_byte_rate"),
    "consumer-quota": ("fetch", "consumer_byte_rate"),
    "node-in": ("produce", "kafka_throughput_limit_node_in_bps"),
    "node-out": ("fetch", "kafka_throughput_limit_node_out_bps"),
}
WORKLOADS = list(LOADS)


@contextmanager
def _limited(server: Server, key: str) -> Iterator[None]:
    def change(wire: Wire, *, remove: bool) -> None:
        if key.endswith("_bps"):
            error = wire.alter(BROKER, "", (key, DELETE if remove else SET, str(BYTES_PER_S)))
        else:
            everyone = [{"entity_type": "user", "entity_name": None}]
            entry = {"entity": everyone, "ops": [{"key": key, "value": BYTES_PER_S, "remove": remove}]}
            error = only(wire.call("AlterClientQuotas", entries=[entry]).entries).error_code
        if error:
            raise installs.SetupError(f"changing {key} failed with error {error}")

    with closing(Wire(server.broker.address)) as wire:
        change(wire, remove=False)
        yield
        change(wire, remove=True)


def run(server: Server, workloads: Sequence[str], rounds: int, seconds: float) -> Results:
    results = Results([server.name])
    for name in workloads:
        command, key = LOADS[name]
        with Topic(server, builds.frames(), name, BULK.partitions).created(fsync=False) as topic:
            if command == "fetch":
                installs.run(*topic.command("produce", *BULK.arguments(), f"--fill-bytes={FILL_BYTES}"))
            shape = BULK.arguments() if command == "produce" else []
            with _limited(server, key):
                # Not counted: it spends the burst that a rested client has.
                installs.run(*topic.command(command, "--seconds=1", *shape))
                for _ in range(rounds):
                    measured = usage.measure(topic.command(command, f"--seconds={seconds}", *shape), server.process)
                    share = measured["bytes"] / measured["seconds"] / BYTES_PER_S
                    results.add(name, server.name, {"% of the limit": 100 * share})
    return results
