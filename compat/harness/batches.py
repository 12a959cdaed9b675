"""Builds record batches, right or wrong in any one field, and reads them back with their checksums checked."""

import gzip
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass

import cramjam
import google_crc32c

from harness.schemas import Reader, uvarint

# A codec's position is its number in a batch's attributes.
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
APPEND_TIME, TRANSACTIONAL, CONTROL = 0x08, 0x10, 0x20
XERIAL_HEADER = b"\x82SNAPPY\x00" + struct.pack(">ii", 1, 1)
# The fields under the checksum, from the attributes to the record count.
_CHECKED_HEADER = ">hiqqqhii"


def now_ms() -> int:
    return time.time_ns() // 1_000_000


@dataclass(frozen=True)
class Record:
    value: bytes | None
    key: bytes | None = None
    # When building: the present, if None.
    timestamp: int | None = None
    headers: tuple[tuple[bytes, bytes | None], ...] = ()
    # When building: the offset delta, or the record's position if None.
    offset: int | None = None


@dataclass(frozen=True)
class Batch:
    base_offset: int
    leader_epoch: int
    attributes: int
    max_timestamp: int
    producer: tuple[int, int, int]
    payload: bytes
    records: list[Record]
    # Compaction may have taken the record that had it.
    last_offset: int

    @property
    def codec(self) -> str:
        return CODECS[self.attributes & 7]


def _varint(number: int) -> bytes:
    return uvarint(number << 1 ^ number >> 63)


def _sized(data: bytes | None) -> bytes:
    return _varint(-1) if data is None else _varint(len(data)) + data


def compress(codec: str, data: bytes) -> bytes:
    match codec:
        case "gzip":
            return gzip.compress(data)
        case "snappy":
            return bytes(cramjam.snappy.compress_raw(data))
        case "lz4":
            # Kafka reads independent blocks only.
            compressor = cramjam.lz4.Compressor(block_linked=False)
            compressor.compress(data)
            return bytes(compressor.finish())
        case "zstd":
            return bytes(cramjam.zstd.compress(data))
    return data


def _decompress(codec: str, data: bytes) -> bytes:
    match codec:
        case "gzip":
            return gzip.decompress(data)
        case "snappy" if data.startswith(XERIAL_HEADER):
            reader, blocks = Reader(data[len(XERIAL_HEADER) :]), []
            while size := reader.read(4):
                blocks.append(bytes(cramjam.snappy.decompress_raw(reader.take(int.from_bytes(size)))))
            return b"".join(blocks)
        case "snappy":
            return bytes(cramjam.snappy.decompress_raw(data))
        case "lz4":
            return bytes(cramjam.lz4.decompress(data))
        case "zstd":
            return bytes(cramjam.zstd.decompress(data))
    return data


def batch(
    *values: Record | bytes,
    codec: str = "none",
    producer: tuple[int, int, int] = (-1, -1, -1),
    flags: int = 0,
    base_offset: int = 0,
    magic: int = 2,
    count: int | None = None,
    last_offset_delta: int | None = None,
    max_timestamp: int | None = None,
    payload: bytes | None = None,
    trailer: bytes = b"",
) -> bytes:
    """`producer` is an id, an epoch and a first sequence. The later arguments replace what would be right."""
    records = [Record(value) if isinstance(value, bytes) else value for value in values]
    now = now_ms()
    times = [now if record.timestamp is None else record.timestamp for record in records] or [now]
    encoded = []
    for position, record in enumerate(records):
        delta = position if record.offset is None else record.offset
        parts = [b"\x00", _varint(times[position] - times[0]), _varint(delta), _sized(record.key), _sized(record.value)]
        parts += [_varint(len(record.headers)), *(_sized(key) + _sized(value) for key, value in record.headers)]
        encoded.append(_sized(b"".join(parts)))
    checked = struct.pack(
        _CHECKED_HEADER,
        CODECS.index(codec) | flags,
        len(records) - 1 if last_offset_delta is None else last_offset_delta,
        times[0],
        max(times) if max_timestamp is None else max_timestamp,
        *producer,
        len(records) if count is None else count,
    )
    checked += compress(codec, b"".join(encoded) + trailer) if payload is None else payload
    return struct.pack(">qiibI", base_offset, len(checked) + 9, -1, magic, google_crc32c.value(checked)) + checked


def _read_varint(reader: Reader) -> int:
    zigzag = reader.uvarint()
    return zigzag >> 1 ^ -(zigzag & 1)


def _read_sized(reader: Reader) -> bytes | None:
    size = _read_varint(reader)
    return None if size < 0 else reader.take(size)


def _read_batch(base_offset: int, reader: Reader) -> Batch:
    leader_epoch, magic, crc = reader.unpack(">ibI")
    assert (magic, crc) == (2, google_crc32c.value(reader.getvalue()[9:])), f"the batch at {base_offset} is damaged"
    attributes, last_delta, first_time, max_time, producer_id, epoch, sequence, count = reader.unpack(_CHECKED_HEADER)
    payload = reader.read()
    plain, records = Reader(_decompress(CODECS[attributes & 7], payload)), []
    for _ in range(count):
        record = Reader(plain.take(_read_varint(plain))[1:])
        time_delta, offset_delta = _read_varint(record), _read_varint(record)
        key, value = _read_sized(record), _read_sized(record)
        headers = tuple((_read_sized(record) or b"", _read_sized(record)) for _ in range(_read_varint(record)))
        timestamp = max_time if attributes & APPEND_TIME else first_time + time_delta
        records.append(Record(value, key, timestamp, headers, base_offset + offset_delta))
    producer = (producer_id, epoch, sequence)
    return Batch(base_offset, leader_epoch, attributes, max_time, producer, payload, records, base_offset + last_delta)


def read_batches(data: bytes) -> list[Batch]:
    """The whole batches of a Fetch answer, which may end in part of one."""
    reader, batches = Reader(data), []
    while len(data) - reader.tell() >= 12:
        base_offset, size = reader.unpack(">qi")
        if len(data) - reader.tell() < size:
            break
        batches.append(_read_batch(base_offset, Reader(reader.take(size))))
    return batches


def records_of(batches: Sequence[Batch]) -> list[Record]:
    return [record for batch in batches if not batch.attributes & CONTROL for record in batch.records]


def values_of(data: bytes) -> list[bytes | None]:
    return [record.value for record in records_of(read_batches(data))]
