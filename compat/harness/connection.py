"""One connection to a broker: frames, headers and the order of answers. It never retries or reconnects."""

import select
import socket
import struct
from collections import deque
from types import SimpleNamespace
from typing import Any

from harness import schemas
from harness.schemas import Reader
from harness.waiting import WAIT_S_MAX

CLIENT_ID = b"compat"


def framed(payload: bytes) -> bytes:
    return struct.pack(">i", len(payload)) + payload


def header(
    key: int, version: int, correlation_id: int = 0, *, flexible: bool = False, client_id: bytes = CLIENT_ID
) -> bytes:
    tagged_fields = b"\x00" if flexible else b""
    return struct.pack(">hhih", key, version, correlation_id, len(client_id)) + client_id + tagged_fields


class Connection:
    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        self.address = address
        self.client_id = CLIENT_ID
        self.socket = socket.create_connection((host, int(port)), WAIT_S_MAX)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._correlation_id = 0
        self._awaited: deque[tuple[int, str, int]] = deque()

    def close(self) -> None:
        self.socket.close()

    def frame(self, api: str, version: int | None = None, **fields: Any) -> bytes:
        """A request, by default of the newest version, whose answer `receive` will expect in its turn."""
        request = schemas.message(f"{api}Request")
        version = request.versions[-1] if version is None else version
        self._correlation_id += 1
        if fields.get("acks") != 0:
            self._awaited.append((self._correlation_id, api, version))
        flexible = version in request.flexible
        head = header(request.key, version, self._correlation_id, flexible=flexible, client_id=self.client_id)
        return framed(head + request.encode(version, fields))

    def send(self, api: str, version: int | None = None, **fields: Any) -> None:
        self.send_frames(self.frame(api, version, **fields))

    def send_frames(self, frames: bytes) -> None:
        self.socket.sendall(frames)

    def receive(self) -> SimpleNamespace:
        correlation_id, api, version = self._awaited.popleft()
        response, reader = schemas.message(f"{api}Response"), self.receive_frame()
        assert reader.unpack(">i") == (correlation_id,), f"the next answer is not the one to {api}"
        if version in response.flexible and api != "ApiVersions":
            reader.tagged_fields()
        return response.decode(version, reader)

    def call(self, api: str, version: int | None = None, **fields: Any) -> SimpleNamespace:
        self.send(api, version, **fields)
        return self.receive()

    def receive_frame(self) -> Reader:
        return Reader(self.receive_bytes())

    def receive_bytes(self) -> bytes:
        return self._take(int.from_bytes(self._take(4)))

    def _take(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (part := self.socket.recv(min(size - len(data), 1 << 20))):
                raise ConnectionResetError("the broker closed the connection")
            data += part
        return bytes(data)

    def is_silent_for(self, seconds: float) -> bool:
        return not select.select([self.socket], [], [], seconds)[0]

    def is_closed_without_answer(self) -> bool:
        try:
            return self.socket.recv(1) == b""
        except ConnectionError:
            return True
