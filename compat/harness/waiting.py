"""Waits for conditions. Deadlines are generous, so that a loaded machine slows a case down and does not fail it."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

WAIT_S_MAX = 60.0


def eventually(what: str, probe: Callable[[], T | None], wait_s_max: float = WAIT_S_MAX) -> T:
    """Returns the first true value that `probe` gives."""
    deadline = time.monotonic() + wait_s_max
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {wait_s_max:.0f} s in vain until {what}")
        time.sleep(0.05)
    return found
