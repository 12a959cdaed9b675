"""The network between nodes: a proxy on loopback for each pair, which can hold bytes back in either direction.

As under TCP, bytes are never lost from the middle of a connection. They arrive late, or the connection ends.
"""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar, cast

from harness.brokers import HOST

T = TypeVar("T")
# The names of a sender and a receiver.
Direction = tuple[str, str]

CUT = math.inf
HELD_BYTES_MAX = 1 << 20


class Network:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.delays: dict[Direction, float] = {}
        self.sides: set[Side] = set()
        self.held_count = 0
        self._servers: list[asyncio.Server] = []
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def close(self) -> None:
        async def close() -> None:
            for server in self._servers:
                server.close()
            for side in list(self.sides):
                side.transport.abort()

        self._run(close())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()

    def proxy(self, caller: str, callee: str, port: int) -> int:
        """The port through which `caller` is to reach a port of `callee`."""
        server = self._run(self.loop.create_server(lambda: Side(self, (caller, callee), dial=port), HOST, 0))
        self._servers.append(server)
        return int(server.sockets[0].getsockname()[1])

    def impair(self, delays: Mapping[Direction, float]) -> None:
        """Delays each direction by its seconds, or by `CUT` until it is healed, whichever side opened a connection."""

        async def impair() -> None:
            self.delays = dict(delays)

        self._run(impair())

    def heal(self, *, reset: bool) -> int:
        """Delivers what was held, or with `reset` ends its connections. Returns how many writes were held."""

        async def heal() -> int:
            self.delays = {}
            for side in list(self.sides):
                if reset and side.held:
                    side.reset()
                side.deliver()
            count, self.held_count = self.held_count, 0
            return count

        return self._run(heal())

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()


class Side(asyncio.Protocol):
    """One socket of a proxied connection. What it receives goes in `direction`, to the other side."""

    transport: asyncio.Transport

    def __init__(self, network: Network, direction: Direction, *, dial: int = 0, other: "Side | None" = None) -> None:
        self.network = network
        self.direction = direction
        self.other = other
        # When each piece came. An empty one is the end of the stream.
        self.held: deque[tuple[float, bytes]] = deque()
        self._held_bytes = 0
        self._is_congested = False
        self._dial = dial
        self._dialing: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.network.sides.add(self)
        if self.other:
            self.other.other = self
            self.other.deliver()
        else:
            self._dialing = self.network.loop.create_task(self._connect())

    async def _connect(self) -> None:
        caller, callee = self.direction
        try:
            await self.network.loop.create_connection(
                lambda: Side(self.network, (callee, caller), other=self), HOST, self._dial
            )
        except OSError:
            self.reset()

    def data_received(self, data: bytes) -> None:
        self.held.append((self.network.loop.time(), data))
        self._held_bytes += len(data)
        self.network.held_count += self.direction in self.network.delays
        self.deliver()

    def connection_lost(self, _: Exception | None) -> None:
        if self in self.network.sides:
            self.data_received(b"")

    def pause_writing(self) -> None:
        self._is_congested = True

    def resume_writing(self) -> None:
        self._is_congested = False
        if self.other:
            self.other.deliver()

    def deliver(self) -> None:
        delay = self.network.delays.get(self.direction, 0.0)
        while self.held and self.other and (self.other.transport.is_closing() or not self.other._is_congested):
            due = self.held[0][0] + delay
            if delay and due > self.network.loop.time():
                if self._timer:
                    self._timer.cancel()
                self._timer = None if delay == CUT else self.network.loop.call_at(due, self.deliver)
                break
            _, data = self.held.popleft()
            self._held_bytes -= len(data)
            if not data:
                self.network.sides.discard(self)
                self.other.transport.close()
            elif not self.other.transport.is_closing():
                self.other.transport.write(data)
        if self._held_bytes > HELD_BYTES_MAX:
            self.transport.pause_reading()
        else:
            self.transport.resume_reading()

    def reset(self) -> None:
        for side in filter(None, (self, self.other)):
            self.network.sides.discard(side)
            side.held.clear()
            side.transport.abort()
