"""Memory and disk: promises of Anabranch that Kafka does not make, or keeps in another way."""

import os
import re
import shutil
import struct
import subprocess
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest

from harness.batches import batch, compress
from harness.connection import header
from harness.errors import Error
from harness.groups import Group
from harness.waiting import eventually
from harness.wire import EARLIEST, SET, TOPIC

pytestmark = [pytest.mark.anabranch_only, pytest.mark.one_node]
needs_proc = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads memory figures from /proc")

MIB = 1 << 20


def memory(broker, figure):
    status = Path(f"/proc/{broker.process.pid}/status").read_text()
    return int(re.search(rf"{figure}:\s+(\d+) kB", status)[1]) * 1024


def disk_used(broker):
    used = 0
    for directory, _, files in os.walk(broker.data_directory):
        for file in files:
            with suppress(FileNotFoundError):
                used += Path(directory, file).stat().st_blocks * 512
    return used


@needs_proc
def test_announced_sizes_take_no_memory(start_broker, connect):
    broker = start_broker()
    wire = connect(broker)
    topic = wire.create()
    wire.append(topic, b"before")
    resident, reserved = memory(broker, "VmRSS"), memory(broker, "VmData")
    announcers = [connect(broker) for _ in range(50)]
    for announcer in announcers:
        announcer.call("ApiVersions", 0)
        announcer.socket.sendall(struct.pack(">i", 90 * MIB) + header(0, 3) + bytes(1000))
    assert announcers[-1].is_silent_for(1), "90 MiB is a legal size, so the broker waits for the rest"
    assert connect(broker).append(topic, b"during") == 1
    assert memory(broker, "VmRSS") - resident < 16 * MIB
    # Untouched pages are not resident, so only this figure would show 4,500 MiB of buffers.
    assert memory(broker, "VmData") - reserved < 500 * MIB


@needs_proc
def test_a_small_batch_that_decompresses_to_gigabytes_is_refused(start_broker, connect):
    broker = start_broker()
    wire = connect(broker)
    topic, peak = wire.create(), memory(broker, "VmHWM")
    answer = wire.produce(topic, batch(b"a", codec="zstd", payload=compress("zstd", bytes(64 * MIB)) * 64))
    assert answer.error_code in (Error.INVALID_RECORD, Error.MESSAGE_TOO_LARGE)
    assert memory(broker, "VmHWM") - peak < 512 * MIB
    assert wire.append(topic, b"next") == 0


@pytest.mark.slow
@pytest.mark.parametrize("how", ["retention", "deletion"])
def test_a_short_lived_topic_frees_the_disk_beside_a_long_lived_one(start_broker, connect, how):
    broker = start_broker()
    wire = connect(broker)
    short, long, kept = wire.create(), wire.create(), [b"kept %d" % n for n in range(600)]
    bulk = batch(os.urandom(1_000_000))
    for value in kept:
        assert wire.produce(short, bulk).error_code == Error.NONE
        wire.append(long, value)
    assert disk_used(broker) > 600_000_000

    if how == "retention":
        assert wire.alter(TOPIC, short.name, ("retention.ms", SET, "1")) == Error.NONE
        eventually("the records expire", lambda: wire.offset(short, EARLIEST) == len(kept))
    else:
        wire.delete(short.name)
    eventually("the disk is freed", lambda: disk_used(broker) < 200_000_000, 120)
    assert wire.values(long) == kept
    broker.kill()
    broker.start()
    assert connect(broker).values(long) == kept


@pytest.fixture
def on_a_small_disk(start_broker, tmp_path, cleanup):
    """A broker on a tmpfs in a mount namespace of its own, and the path that reaches that disk from outside."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs unshare and nsenter, to mount a small disk")
    script = 'mount -t tmpfs -o size=128m tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    holder = cleanup.enter_context(subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=STDOUT, text=True))
    if (said := holder.stdout.readline()) != "mounted\n":
        pytest.skip(f"cannot mount a small disk in a namespace: {said}")

    broker = start_broker({"lane.segment.bytes": str(4 * MIB), "storage.min.free.bytes": str(32 * MIB)})
    broker.stop()
    broker.data_directory = tmp_path / "data"
    broker.wrapper = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
    broker.start()
    return broker, Path(f"/proc/{holder.pid}/root{tmp_path}")


def write_until_refused(wire, topic):
    """Returns the values that were acknowledged."""
    values = []
    while not (answer := wire.produce(topic, batch(value := os.urandom(500_000)))).error_code:
        values.append(value)
    assert (answer.error_code, answer.base_offset) == (Error.KAFKA_STORAGE_ERROR, -1)
    assert re.search("disk|space", answer.error_message)
    return values


def await_writes(wire, topic):
    eventually("writes are taken again", lambda: wire.produce(topic, batch(b"again")).error_code == Error.NONE)


@pytest.mark.parametrize("remedy", ["delete records", "delete the topic"])
def test_a_broker_that_fills_its_disk_serves_reads_and_recovers(on_a_small_disk, connect, remedy):
    broker, _ = on_a_small_disk
    wire = connect(broker)
    bulk, other = wire.create(), wire.create()
    wire.append(other, b"before")
    values = write_until_refused(wire, bulk)
    assert len(values) > 100
    assert wire.values(bulk) == values

    broker.kill()
    broker.start()
    wire = connect(broker)
    assert wire.values(bulk) == values
    if remedy == "delete records":
        assert wire.delete_records(bulk, len(values)).error_code == Error.NONE
    else:
        wire.delete(bulk.name)
    await_writes(wire, other)
    assert wire.values(other) == [b"before", b"again"]


def test_a_disk_that_another_program_fills_to_the_last_byte(on_a_small_disk, connect):
    broker, disk = on_a_small_disk
    wire = connect(broker)
    topic, group = wire.create(), Group(wire)
    wire.append(topic, b"before")
    assert group.commit(topic, 1) == Error.NONE

    def fill():
        with (disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(MIB))

    with pytest.raises(OSError, match="No space left"):
        fill()
    values = [b"before", *write_until_refused(wire, topic)]
    assert (wire.values(topic), group.committed(topic)) == (values, 1)

    (disk / "filler").unlink()
    await_writes(wire, topic)
    assert group.commit(topic, 2) == Error.NONE
    broker.kill()
    broker.start()
    assert connect(broker).values(topic) == [*values, b"again"]
