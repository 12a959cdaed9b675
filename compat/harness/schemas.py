"""Encodes and decodes Kafka's messages by the JSON schemas in its client's jar, sharing no code with Anabranch.

Field names are in snake_case. Encoding leaves out what a version lacks and decoding fills it with its default, so
one case serves every version. Decoding is strict: a null or a byte that the schema does not allow is an error.
"""

import functools
import io
import json
import re
import struct
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from harness import installs

NO_ID = UUID(int=0)
_FIXED = {"bool": ">?", "int8": ">b", "int16": ">h", "uint16": ">H", "int32": ">i", "int64": ">q", "float64": ">d"}


def _versions(text: str) -> range:
    if text == "none":
        return range(0)
    if text.endswith("+"):
        return range(int(text[:-1]), 2**15)
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def uvarint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


class Reader(io.BytesIO):
    def take(self, size: int) -> bytes:
        data = self.read(size)
        if len(data) != size:
            raise ValueError(f"expected {size} bytes, found {len(data)}")
        return data

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def uvarint(self) -> int:
        number = shift = 0
        while (byte := self.take(1)[0]) & 0x80:
            number |= (byte & 0x7F) << shift
            shift += 7
        return number | byte << shift

    def tagged_fields(self) -> dict[int, bytes]:
        return {self.uvarint(): self.take(self.uvarint()) for _ in range(self.uvarint())}


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    versions: range
    nullable: range
    tag: int | None
    default_text: str
    fields: tuple["Field", ...]

    def default(self) -> Any:
        if self.default_text == "null":
            return None
        if self.kind.startswith("[]"):
            return []
        if self.fields:
            return SimpleNamespace(**{field.name: field.default() for field in self.fields})
        if self.kind == "bool":
            return self.default_text.lower() == "true"
        if self.kind in _FIXED:
            return int(self.default_text or "0", 0)
        return {"string": self.default_text, "uuid": NO_ID}.get(self.kind, b"")


def _parse_fields(specs: list[dict[str, Any]], shared: Mapping[str, Any]) -> tuple[Field, ...]:
    return tuple(
        Field(
            name=re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", spec["name"]).lower(),
            kind=spec["type"],
            versions=_versions(spec["versions"]),
            nullable=_versions(spec.get("nullableVersions", "none")),
            tag=int(spec["tag"]) if "tag" in spec else None,
            default_text=str(spec.get("default", "")),
            fields=_parse_fields(spec.get("fields") or shared.get(spec["type"].lstrip("[]"), []), shared),
        )
        for spec in specs
    )


@dataclass(frozen=True)
class _Codec:
    version: int
    flexible: bool

    def _length(self, kind: str, length: int) -> bytes:
        return uvarint(length + 1) if self.flexible else struct.pack(">h" if kind == "string" else ">i", length)

    def encode(self, field: Field, kind: str, value: Any) -> bytes:
        if kind in _FIXED:
            return struct.pack(_FIXED[kind], value)
        if kind == "uuid":
            return bytes(value.bytes)
        if field.fields and not kind.startswith("[]"):
            if value is None:
                return b"\xff"
            present = b"\x01" if kind == field.kind and self.version in field.nullable else b""
            return present + self.encode_struct(field.fields, value)
        if value is None:
            return self._length(kind, -1)
        if kind.startswith("[]"):
            return self._length(kind, len(value)) + b"".join(self.encode(field, kind[2:], item) for item in value)
        data = value.encode() if isinstance(value, str) else bytes(value)
        return self._length(kind, len(data)) + data

    def encode_struct(self, fields: tuple[Field, ...], value: Mapping[str, Any] | SimpleNamespace) -> bytes:
        values = vars(value) if isinstance(value, SimpleNamespace) else value
        if unknown := values.keys() - {field.name for field in fields}:
            raise KeyError(f"{unknown} is none of {[field.name for field in fields]}")
        plain, tagged = [], {}
        for field in (field for field in fields if self.version in field.versions):
            if field.tag is None:
                plain.append(self.encode(field, field.kind, values.get(field.name, field.default())))
            elif field.name in values:
                tagged[field.tag] = self.encode(field, field.kind, values[field.name])
        if self.flexible:
            plain.append(uvarint(len(tagged)))
            plain += [uvarint(tag) + uvarint(len(data)) + data for tag, data in sorted(tagged.items())]
        return b"".join(plain)

    def decode(self, field: Field, kind: str, reader: Reader) -> Any:
        nullable = kind == field.kind and self.version in field.nullable
        if kind in _FIXED:
            return reader.unpack(_FIXED[kind])[0]
        if kind == "uuid":
            return UUID(bytes=reader.take(16))
        if field.fields and not kind.startswith("[]"):
            return None if nullable and reader.unpack(">b")[0] < 0 else self.decode_struct(field.fields, reader)
        length = reader.uvarint() - 1 if self.flexible else reader.unpack(">h" if kind == "string" else ">i")[0]
        if length < 0:
            if not nullable:
                raise ValueError(f"{field.name} cannot be null in version {self.version}")
            return None
        if kind.startswith("[]"):
            return [self.decode(field, kind[2:], reader) for _ in range(length)]
        return reader.take(length).decode() if kind == "string" else reader.take(length)

    def decode_struct(self, fields: tuple[Field, ...], reader: Reader) -> SimpleNamespace:
        present = [field for field in fields if self.version in field.versions]
        values = {field.name: field.default() for field in fields}
        values |= {field.name: self.decode(field, field.kind, reader) for field in present if field.tag is None}
        if self.flexible:
            by_tag = {field.tag: field for field in present}
            for tag, data in reader.tagged_fields().items():
                if tag not in by_tag:
                    raise ValueError(f"tag {tag} is not in version {self.version}")
                values[by_tag[tag].name] = self.decode(by_tag[tag], by_tag[tag].kind, Reader(data))
        return SimpleNamespace(**values)


@dataclass(frozen=True)
class Message:
    name: str
    key: int
    # The stable versions: those that a broker serves by default.
    versions: range
    flexible: range
    fields: tuple[Field, ...]

    def encode(self, version: int, values: Mapping[str, Any]) -> bytes:
        return _Codec(version, version in self.flexible).encode_struct(self.fields, values)

    def decode(self, version: int, reader: Reader) -> SimpleNamespace:
        decoded = _Codec(version, version in self.flexible).decode_struct(self.fields, reader)
        if rest := reader.read():
            raise ValueError(f"{len(rest)} bytes follow {self.name} v{version}: {decoded}")
        return decoded


@functools.cache
def _specs() -> dict[str, Any]:
    with zipfile.ZipFile(next(installs.kafka_jars().glob("kafka-clients-*.jar"))) as jar:
        texts = (jar.read(name).decode() for name in jar.namelist() if re.fullmatch(r"common/message/.*\.json", name))
        return {spec["name"]: spec for spec in (json.loads(re.sub(r"(?m)^\s*//.*", "", text)) for text in texts)}


@functools.cache
def message(name: str) -> Message:
    spec = _specs()[name]
    versions = _versions(spec["validVersions"])
    shared = {common["name"]: common["fields"] for common in spec.get("commonStructs", [])}
    return Message(
        name=name,
        key=spec.get("apiKey", -1),
        versions=versions[:-1] if spec.get("latestVersionUnstable") else versions,
        flexible=_versions(spec.get("flexibleVersions", "none")),
        fields=_parse_fields(spec.get("fields", []), shared),
    )


def versions(api: str) -> range:
    return message(f"{api}Request").versions


def api_names() -> dict[int, str]:
    """Apache Kafka's APIs by key."""
    return {
        spec["apiKey"]: name.removesuffix("Request") for name, spec in _specs().items() if spec["type"] == "request"
    }
