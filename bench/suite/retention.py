"""A long run past retention, with a short-lived and a long-lived topic: what it costs the disk, and a third topic."""

import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from harness.brokers import Anabranch
from harness.installs import SetupError
from harness.wire import EARLIEST, Wire
from harness.wire import Topic as WireTopic
from suite import disk, usage
from suite.results import Figures
from suite.servers import Topic

PARTITIONS = 16
BATCHES = ("--records-per-batch=16", "--batches-per-request=4")
# Kafka deletes whole segments, so with its default of 1 GiB it would delete nothing.
SEGMENTS_KEPT = 4
# Until both topics have been at their limits for a while.
FILLING_S = 20.0
LOOKS = 20


@dataclass(frozen=True)
class Flow:
    name: str
    bytes_per_s: int
    kept_s: int

    @property
    def kept_bytes(self) -> int:
        return self.bytes_per_s * self.kept_s


FLOWS = [Flow("short", 60_000_000, kept_s=3), Flow("long", 20_000_000, kept_s=15)]


def _check_trimmed(topic: Topic, flow: Flow) -> None:
    with closing(Wire(topic.server.broker.address)) as wire:
        named = WireTopic(topic.name, wire.metadata(topic.name).topic_id)
        starts = [wire.offset(named, EARLIEST, index) for index in range(topic.partitions)]
    kept_bytes = (topic.records() - sum(starts)) * 1000
    if not all(starts) or kept_bytes < 0.9 * flow.kept_bytes:
        raise SetupError(f"{topic.server.name} keeps {kept_bytes} bytes of {topic.name}, from the offsets {starts}")


def _rewritten_bytes(topic: Topic) -> int | None:
    broker = topic.server.broker
    return broker.metric("lane_rewritten_bytes") if isinstance(broker.product, Anabranch) else None


def measure(probe: Topic, paced: Sequence[str], seconds: float) -> Figures:
    """`paced` times the probe for `seconds`, once the other topics are full. Space and writes count over that time."""
    server, used = probe.server, []
    with ExitStack() as topics:
        with ExitStack() as writers:
            flows, written = [], []
            for flow in FLOWS:
                topic, limit = replace(probe, name=f"{probe.name}-{flow.name}", partitions=PARTITIONS), flow.kept_bytes
                settings = [f"retention.bytes={limit // PARTITIONS}"]
                settings.append(f"segment.bytes={limit // PARTITIONS // SEGMENTS_KEPT}")
                flows.append(topics.enter_context(topic.created(*settings, fsync=False)))
                command = topic.command("produce", *BATCHES, f"--bytes-per-second={flow.bytes_per_s}")
                written.append(writers.enter_context(usage.beside(command, server.process)))
            time.sleep(FILLING_S)
            with usage.beside(paced, server.process) as measured:
                rewritten, records = _rewritten_bytes(probe), sum(each.records() for each in (probe, *flows))
                for _ in range(LOOKS):
                    time.sleep(seconds / LOOKS)
                    used.append(disk.used_bytes(server.broker.data_directory))
            produced_bytes = (sum(each.records() for each in (probe, *flows)) - records) * 1000
            if rewritten is not None and rewritten == _rewritten_bytes(probe):
                raise SetupError("the rewriter did not run while the probe was timed")
        for topic, flow, figures in zip(flows, FLOWS, written, strict=True):
            usage.check_rate(figures, flow.bytes_per_s)
            _check_trimmed(topic, flow)
        if measured["written_bytes"] < 0.9 * produced_bytes:
            raise SetupError(f"{server.name} took {produced_bytes} bytes, and wrote {measured['written_bytes']:.0f}")
        kept_bytes = sum(flow.kept_bytes for flow in FLOWS) + probe.records() * 1000
    return {
        "bytes written for each produced": measured["written_bytes"] / produced_bytes,
        "bytes on disk for each to keep": statistics.mean(used) / kept_bytes,
        "CPU s/GB": measured["cpu_s"] / (produced_bytes / 1e9),
        **usage.percentiles(measured),
    }
