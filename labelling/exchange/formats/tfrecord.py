"""TFRecord files of `tf.train.Example`s, without importing TensorFlow."""

import struct
from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path
from typing import Any, cast

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from ....common.arrays import Array
from ....common.errors import InputError

MAX_RECORD_BYTES = 256_000_000
Value = Array | bytes | float | int

# The fields of TensorFlow's messages that these datasets use: name, number, type. [] marks a repeated one.
_MESSAGES = {
    "Example": [("features", 1, "Features")],
    "Features": [("entry", 1, "[]Entry")],
    "Entry": [("key", 1, "string"), ("feature", 2, "Feature")],
    "Feature": [("bytes_list", 1, "Bytes"), ("float_list", 2, "Floats"), ("int64_list", 3, "Integers")],
    "Bytes": [("value", 1, "[]bytes")],
    "Floats": [("value", 1, "[]float")],
    "Integers": [("value", 1, "[]int64")],
    "Tensor": [
        ("dtype", 1, "int32"),
        ("shape", 2, "Shape"),
        ("content", 4, "bytes"),
        ("floats", 5, "[]float"),
        ("doubles", 6, "[]double"),
    ],
    "Shape": [("dim", 2, "[]Dim")],
    "Dim": [("size", 1, "int64")],
}
_DTYPES = {1: np.dtype("<f4"), 2: np.dtype("<f8"), 8: np.dtype("<c8"), 18: np.dtype("<c16")}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def _message_classes(*names: str) -> list[Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="records.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, number, kind in fields:
            label = field.LABEL_REPEATED if kind.startswith("[]") else field.LABEL_OPTIONAL
            added = message.field.add(name=field_name, number=number, label=label)
            if (kind := kind.removeprefix("[]")) in _MESSAGES:
                added.type, added.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = getattr(field, f"TYPE_{kind.upper()}")
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


_Example, _Tensor = _message_classes("Example", "Tensor")


def _checksum(content: bytes) -> bytes:
    crc = cast(int, google_crc32c.value(content))
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def encode_record(features: Mapping[str, Value]) -> bytes:
    """One framed Example. An array becomes a serialised tensor, as from `tf.io.serialize_tensor`."""
    example = _Example()
    for key, value in features.items():
        feature = example.features.entry.add(key=key).feature
        if isinstance(value, np.ndarray):
            shape = {"dim": [{"size": size} for size in value.shape]}
            value = _Tensor(
                dtype=_CODES[value.dtype], shape=shape, content=value.tobytes()
            ).SerializeToString()
        if isinstance(value, bytes):
            feature.bytes_list.value.append(value)
        else:
            (feature.int64_list if isinstance(value, int) else feature.float_list).value.append(value)
    payload: bytes = example.SerializeToString()
    length = struct.pack("<Q", len(payload))
    return b"".join((length, _checksum(length), payload, _checksum(payload)))


class Record:
    """One Example, whose errors say where it is."""

    def __init__(self, payload: bytes, place: str) -> None:
        self.place = place
        try:
            entries = _Example.FromString(payload).features.entry
        except DecodeError as error:
            raise InputError(f"{place}: not a tf.train.Example") from error
        self._features: dict[str, Any] = {entry.key: entry.feature for entry in entries}

    def __contains__(self, key: str) -> bool:
        return key in self._features

    def text(self, key: str) -> bytes:
        if key not in self or not self._features[key].bytes_list.value:
            raise InputError(f"{self.place}: has no {key!r}; its features are {', '.join(self._features)}")
        return self._features[key].bytes_list.value[0]

    def number(self, key: str) -> float:
        """A float, an integer, or a tensor of one number."""
        feature = self._features.get(key)
        values = feature and (feature.float_list.value or feature.int64_list.value)
        values = values or self.reals(key).tolist()
        if len(values) != 1:
            raise InputError(f"{self.place}: {key!r} is not one number")
        return values[0]

    def reals(self, key: str) -> Array:
        """A tensor's numbers in one row."""
        if (values := self.tensor(key)).dtype.kind == "c":
            raise InputError(f"{self.place}: {key!r} is complex")
        return values.ravel().astype(float)

    def tensor(self, key: str) -> Array:
        try:
            tensor = _Tensor.FromString(self.text(key))
            dtype, shape = _DTYPES[tensor.dtype], [dim.size for dim in tensor.shape.dim]
            listed = tensor.floats or tensor.doubles
            values = np.array(listed, dtype) if listed else np.frombuffer(tensor.content, dtype)
            if values.size != prod(shape):
                raise ValueError(shape)
            return values.reshape(shape)
        except (DecodeError, KeyError, ValueError) as error:
            raise InputError(f"{self.place}: {key!r} is not a tensor of floats") from error


def read_records(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        count = 0
        while header := file.read(12):
            place = f"{path}, record {count}"
            if len(header) == 12 and _checksum(header[:8]) != header[8:]:
                raise InputError(f"{place}: damaged, or not an uncompressed TFRecord file")
            length = int.from_bytes(header[:8], "little")
            if len(header) == 12 and length > MAX_RECORD_BYTES:
                raise InputError(f"{place}: larger than the limit of {MAX_RECORD_BYTES // 1_000_000} MB")
            payload, checksum = file.read(min(length, MAX_RECORD_BYTES)), file.read(4)
            if len(checksum) < 4:
                raise InputError(f"{place}: the file is cut short; fetch it again")
            if _checksum(payload) != checksum:
                raise InputError(f"{place}: its checksum is wrong; fetch the file again")
            yield Record(payload, place)
            count += 1
