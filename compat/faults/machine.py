"""A node, and what can happen to the machine under it: its process, its wall clock and its disk.

shim.c does the part that must happen inside the process. The product knows nothing of it.
"""

import mmap
import os
import shutil
import signal
import struct
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path
from random import Random

from harness import installs
from harness.brokers import Broker

SHIM = Path(__file__).with_name("shim.c")
# The offsets in the shim's `struct control`.
CLOCK_SHIFT, SHIFTED_READINGS, ROUTES = 0, 8, 16
CONTROL_BYTES = ROUTES + 2 * 65536
SECTOR_BYTES = 512
DAMAGE_BYTES = 16
# A node is not expected to do without its identity, and the ballast holds nothing.
NEVER_DAMAGED = ("anabranch.json", "ballast")


class Machine:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.id = broker.node_id
        self.name = str(broker.directory.name)
        # Whether the harness means it to run, so that an end is the node's own doing.
        self.is_on = False
        self._data = broker.data_directory
        self._durable = broker.directory / "durable"
        self._boot_id = broker.directory / "boot_id"
        self._reboot()
        control = broker.directory / "control"
        control.write_bytes(bytes(CONTROL_BYTES))
        with control.open("r+b") as file:
            self._control = mmap.mmap(file.fileno(), CONTROL_BYTES)
        broker.wrapper = ["env", f"LD_PRELOAD={installs.c_library(SHIM)}", f"FAULTS_CONTROL={control}"]
        broker.wrapper += [f"FAULTS_DATA={self._data.resolve()}", f"FAULTS_DURABLE={self._durable}"]
        broker.wrapper += [f"FAULTS_BOOT_ID={self._boot_id}"]

    def _reboot(self) -> None:
        self._boot_id.write_text(f"{uuid.uuid4()}\n")

    def start(self) -> None:
        """Does not wait: a node may need its peers to get ready."""
        self._data.mkdir(exist_ok=True)
        self._durable.mkdir(exist_ok=True)
        self.broker.launch()
        self.is_on = True

    def exit_status(self) -> int | None:
        return self.broker.process.poll() if self.broker.process else None

    def send(self, number: signal.Signals) -> None:
        if self.broker.process:
            self.broker.process.send_signal(number)

    def kill(self) -> None:
        self.is_on = False
        self.broker.kill()

    def stop(self) -> int | None:
        """Stops it cleanly, and lets its disk catch up. Returns its exit status, or None if it had to be killed."""
        self.is_on = False
        try:
            status = self.broker.stop()
        except subprocess.TimeoutExpired:
            self.broker.kill()
            return None
        shutil.rmtree(self._durable)
        return status

    def route(self, port: int, via: int) -> None:
        """Sends this node's connections to a loopback port through another."""
        struct.pack_into("H", self._control, ROUTES + 2 * port, via)

    def shift_clock(self, seconds: int) -> int:
        """Returns how often the node has read a shifted clock since the last call."""
        (readings,) = struct.unpack_from("Q", self._control, SHIFTED_READINGS)
        struct.pack_into("qQ", self._control, CLOCK_SHIFT, seconds, 0)
        return int(readings)

    def wipe(self) -> None:
        for directory in (self._data, self._durable):
            shutil.rmtree(directory, ignore_errors=True)

    def damage(self, random: Random) -> str:
        """Inverts a few bytes of a file of a stopped node, and says which."""
        files = sorted(path for path in self._data.rglob("*") if path.is_file() and path.name not in NEVER_DAMAGED)
        path = random.choice([path for path in files if path.read_bytes().strip(b"\0")])
        content = bytearray(path.read_bytes())
        # Not at the very end of a log, where no broker can tell damage from a torn write.
        start = random.randrange(len(content.rstrip(b"\0")) // 2 + 1)
        content[start : start + DAMAGE_BYTES] = bytes(byte ^ 0xFF for byte in content[start : start + DAMAGE_BYTES])
        path.write_bytes(content)
        shutil.rmtree(self._durable, ignore_errors=True)
        return f"{path.relative_to(self._data)} at byte {start}"

    def lose_unsynced(self, random: Random) -> int:
        """Leaves a killed node what a power loss would, and returns how many sectors and files that cost it.

        Half the time, some of the unsynced sectors have reached the disk all the same.
        """
        self._reboot()
        if not (self._durable / "root").exists():
            return 0  # It did not live to write anything.
        share_kept, lost = random.choice([0.0, 0.5]), 0
        before = self._data.with_name("data-before-power-loss")
        self._data.rename(before)
        self._data.mkdir()
        unsynced = {path.stat().st_ino: path for path in before.rglob("*") if path.is_file()}
        for path, key in self._restore_directories("root", self._data):
            content = bytearray(self._recorded(key))
            if live := unsynced.pop(int(key.partition("-")[0]), None):
                written = live.read_bytes()
                for start in range(0, len(written), SECTOR_BYTES) if written != content else ():
                    sector = slice(start, start + SECTOR_BYTES)
                    # Zeros that only reserved space are no loss.
                    if written[sector].rstrip(b"\0") == content[sector].rstrip(b"\0"):
                        continue
                    if live.name == path.name and sector.stop <= len(content) and random.random() < share_kept:
                        content[sector] = written[sector].ljust(SECTOR_BYTES, b"\0")
                    else:
                        lost += 1
                # A file keeps its inode, or the node would take its directory for a restored copy.
                live.rename(path)
            path.write_bytes(content)
        shutil.rmtree(before)
        shutil.rmtree(self._durable)
        return lost + len(unsynced)

    def _recorded(self, key: str) -> bytes:
        path = self._durable / key
        return path.read_bytes() if path.exists() else b""

    def _restore_directories(self, key: str, directory: Path) -> Iterator[tuple[Path, str]]:
        """Yields the files that belong in them."""
        for line in sorted(os.fsdecode(self._recorded(key)).splitlines(), key=lambda line: line.split(" ", 2)[2]):
            kind, child, name = line.split(" ", 2)
            if kind == "file":
                yield directory / name, child
            else:
                (directory / name).mkdir()
                yield from self._restore_directories(child, directory / name)
