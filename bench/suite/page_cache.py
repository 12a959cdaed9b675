"""Keeps the page cache full, as it is on any broker that has run for a while.

A virtual machine gives its free memory back to the host within seconds, and is then slow to touch it again. A sample
that wrote into free memory would measure the host.
"""

import functools
import os
import tempfile
from pathlib import Path
from typing import BinaryIO

# It is all one hole, so it takes no space on the disk.
FILE_BYTES = 1 << 40
READ_BYTES = 64 << 20


@functools.cache
def _zeros() -> BinaryIO:
    """It lasts as long as the run. /var/tmp is on a disk even where /tmp is not."""
    file = tempfile.TemporaryFile(dir="/var/tmp", buffering=0)  # noqa: SIM115
    file.truncate(FILE_BYTES)
    return file


def _free_bytes() -> int:
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("MemFree:")) << 10


def fill() -> None:
    """Reads zeros into the memory that is free. The kernel drops them first, since they are clean and read once."""
    zeros = _zeros()
    with Path(os.devnull).open("wb") as nowhere:
        for _ in range(_free_bytes() // READ_BYTES):
            if os.sendfile(nowhere.fileno(), zeros.fileno(), None, READ_BYTES) == 0:
                zeros.seek(0)
