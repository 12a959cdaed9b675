"""The disk under a broker: its own limit, the space in use, and the page cache."""

import os
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness.installs import SetupError
from suite import page_cache

# What the bulk load has in flight, and so the most that one of a broker's syncs can cover.
WRITE_BYTES = 5_120_000
# One request's worth. Which of the two a kernel takes faster depends on its folios.
PIECE_BYTES = 256_000
STAT_BLOCK_BYTES = 512


def bare_bytes_per_s(directory: Path, seconds: float) -> float:
    """The rate of a loop that does nothing but append to a file and sync it: in one write or in pieces, the better."""
    return max(_bare_bytes_per_s(directory, piece_bytes, seconds) for piece_bytes in (WRITE_BYTES, PIECE_BYTES))


def _bare_bytes_per_s(directory: Path, piece_bytes: int, seconds: float) -> float:
    pieces, writes = [random.randbytes(piece_bytes) for _ in range(WRITE_BYTES // piece_bytes)], 0
    page_cache.fill()
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        start = time.monotonic()
        while (elapsed_s := time.monotonic() - start) < seconds:
            file.writelines(pieces)
            os.fdatasync(file.fileno())
            writes += 1
        if os.fstat(file.fileno()).st_size != writes * WRITE_BYTES:
            raise SetupError(f"{directory} took only part of a write")
    os.sync()
    return writes * WRITE_BYTES / elapsed_s


def bare_p99_s(directory: Path, piece_bytes: int, bytes_per_s: float, seconds: float) -> float:
    """How long pieces that fall due at a fixed rate wait for a loop that appends all that is due and syncs."""
    piece, period_s = random.randbytes(piece_bytes), piece_bytes / bytes_per_s
    waits: list[float] = []
    page_cache.fill()
    with tempfile.TemporaryFile(dir=directory) as file:
        start = time.monotonic()
        while (first := len(waits)) * period_s < seconds:
            time.sleep(max(0, start + first * period_s - time.monotonic()))
            due = range(first, max(first, int((time.monotonic() - start) / period_s)) + 1)
            file.writelines(piece for _ in due)
            file.flush()
            os.fdatasync(file.fileno())
            waits += [time.monotonic() - start - turn * period_s for turn in due]
    return sorted(waits)[len(waits) * 99 // 100]


def _files(directory: Path) -> Iterator[Path]:
    """Their broker may delete any of them at any time."""
    return (Path(parent, name) for parent, _, names in os.walk(directory) for name in names)


def used_bytes(directory: Path) -> int:
    """With space that is preallocated, and without holes."""
    blocks = 0
    for file in _files(directory):
        with suppress(FileNotFoundError):
            blocks += file.stat().st_blocks
    return blocks * STAT_BLOCK_BYTES


def evict(directory: Path) -> None:
    """Drops its files from the page cache."""
    os.sync()
    for file in _files(directory):
        with suppress(FileNotFoundError), file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
