"""A shadow link beside MirrorMaker 2. Both copy from one Apache Kafka broker."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness import installs
from harness.brokers import HOST, Anabranch, Product
from harness.installs import SetupError
from harness.waiting import eventually
from harness.wire import LATEST, Wire, only, unique
from suite import builds, disk, page_cache, usage
from suite.brokers import BULK
from suite.results import Figures, Results, turns
from suite.servers import KAFKA, Server, Topic, serve
from suite.usage import Process

WORKLOADS = ["lag", "catch-up", "lag-after-burst", "failover", "slow-disk"]
CONTENDERS = ["anabranch", "mirrormaker"]
MIRROR = builds.BENCH / "mirror"
# A source has a disk of its own. On the copy's, the two would compete.
SOURCE_DIRECTORY = Path("/dev/shm")
BACKLOG_BYTES = 2_000_000_000
LAG_BYTES_PER_S = 50e6
LAG_REQUEST_BYTES = 256_000
# For a JVM.
LAG_WARM_UP_S = 20.0
FAILOVER_PARTITIONS = 1000
SLOW_DISK_BYTES_PER_S = 20e6
SLOW_DISK_S = 15.0
COPY_S_MAX = 600.0
POLL_S = 0.05


@dataclass(frozen=True)
class Copy:
    """`copier` is the process that reads the source. For a link that is the broker itself."""

    server: Server
    copier: Process

    def records(self, topic: Topic) -> int:
        asked = [{"partition_index": index, "timestamp": LATEST} for index in range(topic.partitions)]
        with closing(Wire(self.server.broker.address)) as wire:
            answer = wire.call("ListOffsets", replica_id=-1, topics=[{"name": topic.name, "partitions": asked}])
        return sum(max(0, int(each.offset)) for each in only(answer.topics).partitions)

    def await_records(self, topic: Topic, count: int) -> int:
        def enough() -> int | None:
            time.sleep(POLL_S)
            return records if (records := self.records(topic)) >= count else None

        return eventually(f"{count} records are copied", enough, COPY_S_MAX)


def _shadow(server: Server, *arguments: str | Path) -> None:
    assert isinstance(server.broker.product, Anabranch)
    admin = f"--admin={HOST}:{server.broker.admin_port}"
    installs.run(server.broker.product.binary, "shadow", *arguments, admin, "--no-confirm")


class Comparison:
    def __init__(self, directory: Path | None, settings: Mapping[str, str], rounds: int, seconds: float) -> None:
        self.directory = directory
        self.settings = settings
        self.rounds = rounds
        self.seconds = seconds
        self.frames = builds.frames()

    def run(self, anabranch: Product, contenders: Sequence[str], workloads: Sequence[str]) -> Results:
        results = Results(contenders)
        with serve(KAFKA, SOURCE_DIRECTORY, {}) as source:
            # First, since a virtual disk may stall for long after the burst of a catch-up.
            for name in contenders if "lag" in workloads else ():
                topic = Topic(source, self.frames, unique("live"), BULK.partitions)
                with topic.created(fsync=False), self._copy(anabranch, name, topic) as copy:
                    installs.run(*topic.command("produce", *BULK.arguments(), "--fill-bytes=10000000"))
                    copy.await_records(topic, topic.records())
                    if name != "anabranch":
                        self._lag(topic, copy, LAG_WARM_UP_S)
                    for _ in range(self.rounds):
                        results.add("lag", name, self._lag_beside_disk(topic, copy))
            backlog = Topic(source, self.frames, unique("backlog"), BULK.partitions)
            backlog.create(fsync=False)
            installs.run(*backlog.command("produce", *BULK.arguments(), f"--fill-bytes={BACKLOG_BYTES}"))
            source.process.settle()
            for name in turns(contenders, self.rounds if {"catch-up", "lag-after-burst"} & set(workloads) else 0):
                page_cache.fill()
                with self._copy(anabranch, name, backlog) as copy:
                    caught_up = self._catch_up(backlog, copy)
                    if "catch-up" in workloads:
                        results.add("catch-up", name, caught_up)
                    if "lag-after-burst" in workloads:
                        results.add("lag-after-burst", name, self._lag_beside_disk(backlog, copy))
            own: dict[str, Callable[[Product, Topic], Figures]] = {"failover": self._failover, "slow-disk": self._slow}
            for workload in (name for name in workloads if name in own and "anabranch" in contenders):
                for _ in range(self.rounds if workload == "failover" else 1):
                    results.add(workload, "anabranch", own[workload](anabranch, backlog))
        return results

    def _copy(self, anabranch: Product, contender: str, topic: Topic) -> AbstractContextManager[Copy]:
        return self._link(anabranch, topic) if contender == "anabranch" else self._mirror(topic)

    @contextmanager
    def _link(self, anabranch: Product, topic: Topic, wrapper: Sequence[str] = ()) -> Iterator[Copy]:
        with serve(anabranch, self.directory, self.settings, wrapper=wrapper) as server:
            file = server.broker.directory / "link.yaml"
            file.write_text(
                f"name: bench\nclient_options: {{bootstrap_servers: '{topic.server.broker.address}'}}\n"
                "topic_metadata_sync_options:\n  auto_create_shadow_topic_filters:\n"
                f"    - {{pattern_type: LITERAL, filter_type: INCLUDE, name: {topic.name}}}\n"
            )
            _shadow(server, "create", "--config-file", file)
            yield Copy(server, server.process)

    @contextmanager
    def _mirror(self, topic: Topic) -> Iterator[Copy]:
        with serve(KAFKA, self.directory, {}) as target, ExitStack() as running:
            internal = ("offset.storage", "status.storage", "config.storage", "checkpoints.topic", "heartbeats.topic")
            settings = {f"{name}.replication.factor": "1" for name in (*internal, "offset-syncs.topic")} | {
                "clusters": "source,target",
                "source.bootstrap.servers": topic.server.broker.address,
                "target.bootstrap.servers": target.broker.address,
                "source->target.enabled": "true",
                "source->target.topics": topic.name,
                "replication.policy.class": "org.apache.kafka.connect.mirror.IdentityReplicationPolicy",
                "replication.factor": "1",
                "emit.heartbeats.enabled": "false",
                "tasks.max": "2",
                "target.producer.batch.size": "262144",
            }
            file = target.broker.directory / "mirror.properties"
            file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
            jars = installs.maven_jars("mirror", MIRROR / "pom.xml")
            java = [installs.toolchain("java"), *KAFKA.jvm_options, "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
            command = [*java, "-cp", f"{jars}/*", "org.apache.kafka.connect.mirror.MirrorMaker", str(file)]
            mirror = running.enter_context(subprocess.Popen([*command, "--clusters", "target"], stdout=sys.stderr))
            running.callback(mirror.kill)
            yield Copy(target, Process(mirror.pid))

    def _catch_up(self, topic: Topic, copy: Copy) -> Figures:
        """The clock starts once a tenth is copied, which leaves out the start of a JVM and some of its warming."""
        total = topic.records()
        first = copy.await_records(topic, total // 10)
        start, copier_s, broker_s = time.monotonic(), copy.copier.cpu_s(), copy.server.process.cpu_s()
        gigabytes = (copy.await_records(topic, total) - first) / 1e6
        seconds, copier_s = time.monotonic() - start, copy.copier.cpu_s() - copier_s
        broker_s = 0 if copy.copier == copy.server.process else copy.server.process.cpu_s() - broker_s
        return {
            "MB/s": gigabytes * 1e3 / seconds,
            "CPU s/GB of the copier": copier_s / gigabytes,
            "CPU s/GB with its broker": (copier_s + broker_s) / gigabytes,
            "peak MiB of the copier": copy.copier.peak_memory_mib(),
        }

    def _lag_beside_disk(self, topic: Topic, copy: Copy) -> Figures:
        figures = self._lag(topic, copy, self.seconds)
        if not isinstance(copy.server.broker.product, Anabranch):
            return figures
        bare_s = disk.bare_p99_s(copy.server.broker.directory, LAG_REQUEST_BYTES, LAG_BYTES_PER_S, self.seconds)
        return {**figures, "bare loop p99 ms": bare_s * 1e3}

    def _lag(self, topic: Topic, copy: Copy, seconds: float) -> Figures:
        copy.server.process.settle()
        options = [f"--copy={copy.server.broker.address}", f"--bytes-per-second={LAG_BYTES_PER_S}"]
        measured = usage.measure(topic.command("lag", *options, f"--seconds={seconds}"), copy.copier)
        return {"p50 ms": measured["p50_ms"], "p99 ms": measured["p99_ms"], "MB/s": measured["bytes_per_second"] / 1e6}

    def _failover(self, anabranch: Product, backlog: Topic) -> Figures:
        """From starting the command until every partition has acknowledged a write."""
        topic = replace(backlog, name=unique("wide"), partitions=FAILOVER_PARTITIONS)
        to_each = ["--connections=1", "--in-flight=1", "--fill-bytes=1", "--records-per-batch=1"]
        to_each.append(f"--batches-per-request={topic.partitions}")
        with topic.created(fsync=False), self._link(anabranch, topic) as copy:
            installs.run(*topic.command("produce", *to_each))
            copy.await_records(topic, topic.partitions)
            start = time.monotonic()
            _shadow(copy.server, "failover", "bench", "--all")
            returned_s = time.monotonic() - start
            installs.run(*replace(topic, server=copy.server).command("produce", *to_each))
            return {"s until it returns": returned_s, "s until written to": time.monotonic() - start}

    def _slow(self, anabranch: Product, backlog: Topic) -> Figures:
        library = installs.c_library(MIRROR / "slow_disk.c")
        wrapper = ["env", f"LD_PRELOAD={library}", f"SLOW_DISK_BYTES_PER_S={SLOW_DISK_BYTES_PER_S}"]
        with self._link(anabranch, backlog, wrapper) as copy:
            time.sleep(SLOW_DISK_S)
            if not 0 < (copied := copy.records(backlog)) < backlog.records() / 2:
                raise SetupError(f"the slow disk took {copied} records, so it did not hold the link back")
            return {"MB/s": copied / 1e3 / SLOW_DISK_S, "peak MiB": copy.copier.peak_memory_mib()}
