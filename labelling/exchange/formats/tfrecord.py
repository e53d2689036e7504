"""TFRecord files of `tf.train.Example`s. TensorFlow reads and writes them, and is loaded at first use."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError

MAX_TENSOR_VALUES = 64_000_000
FRAME_BYTES = 16  # around each record: its length, and two checksums
Value = Array | bytes | float | int


@cache
def _tensorflow() -> Any:
    if not find_spec("tensorflow"):
        raise InputError(
            "TFRecord files need TensorFlow, which has no build for this computer or this Python. Use Linux, "
            "64-bit Intel Windows or Apple silicon, with Python 3.11 to 3.13"
        )
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # a training may be using the GPU
    return import_module("tensorflow")


def _parsed(message_type: Any, content: bytes) -> Any:
    """None if `content` is no such message."""
    try:
        return message_type.FromString(content)
    except import_module("google.protobuf.message").DecodeError:
        return None


def write_records(path: Path, records: Iterable[Mapping[str, Value]]) -> None:
    """An array becomes a serialised tensor, as from `tf.io.serialize_tensor`."""
    tf = _tensorflow()
    try:
        with tf.io.TFRecordWriter(str(path)) as writer:
            for record in records:
                example = tf.train.Example()
                for key, value in record.items():
                    feature = example.features.feature[key]
                    if isinstance(value, np.ndarray):
                        feature.bytes_list.value.append(tf.make_tensor_proto(value).SerializeToString())
                    elif isinstance(value, bytes):
                        feature.bytes_list.value.append(value)
                    else:
                        (feature.int64_list if isinstance(value, int) else feature.float_list).value.append(
                            value
                        )
                writer.write(example.SerializeToString(deterministic=True))
    except tf.errors.OpError as error:
        raise OSError(f"{path}: cannot be written: {error.message}") from error


class Record:
    """One Example, whose errors say where it is."""

    def __init__(self, payload: bytes, place: str) -> None:
        self.place = place
        if (example := _parsed(_tensorflow().train.Example, payload)) is None:
            raise InputError(f"{place}: not a tf.train.Example")
        self._features: Any = example.features.feature

    def __contains__(self, key: str) -> bool:
        return key in self._features

    def _bytes(self, key: str) -> bytes:
        if key not in self or not self._features[key].bytes_list.value:
            raise InputError(
                f"{self.place}: has no {key!r}; its features are {', '.join(sorted(self._features))}"
            )
        return self._features[key].bytes_list.value[0]

    def _tensor_message(self, key: str) -> Any:
        return _parsed(import_module("tensorflow.core.framework.tensor_pb2").TensorProto, self._bytes(key))

    def text(self, key: str) -> bytes:
        """Bytes as they are, or out of a tensor of one string."""
        tensor = self._tensor_message(key)
        return (
            tensor.string_val[0] if tensor is not None and len(tensor.string_val) == 1 else self._bytes(key)
        )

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
        tensor, problem = self._tensor_message(key), f"{self.place}: {key!r} is not a tensor of numbers"
        if tensor is None or math.prod(axis.size for axis in tensor.tensor_shape.dim) > MAX_TENSOR_VALUES:
            raise InputError(problem)
        try:
            values: Array = _tensorflow().make_ndarray(tensor)
        except (TypeError, ValueError, KeyError) as error:
            raise InputError(problem) from error
        if values.dtype.kind not in "iufc":
            raise InputError(problem)
        return values


def read_records(path: Path) -> Iterator[Record]:
    path.open("rb").close()  # for the usual error, if it cannot be opened
    tf, count, left_bytes = _tensorflow(), 0, path.stat().st_size
    try:
        for payload in tf.data.TFRecordDataset(str(path), buffer_size=2**22).as_numpy_iterator():
            yield Record(payload, f"{path}, record {count}")
            count, left_bytes = count + 1, left_bytes - len(payload) - FRAME_BYTES
    except tf.errors.OpError as error:
        advice = "fetch the file again" if count else "if it is an uncompressed TFRecord file, fetch it again"
        raise InputError(f"{path}, record {count}: cut short, or its checksum is wrong; {advice}") from error
    if left_bytes > 0:  # TensorFlow can take a cut for the file's end
        raise InputError(f"{path}, record {count}: the file is cut short; fetch it again")
