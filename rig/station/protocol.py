"""The station protocol's messages, with no I/O: bytes in, checked values out."""

import json
import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar, cast

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ...common.arrays import Array
from ...common.settings import explain
from ..radio import Origin, StationError, StationFacts

VERSION = 1
MAX_HEADER_BYTES = 16 << 20
MAX_CSI_BYTES = 256 << 20
WIRE_TYPES = {"float32": np.dtype("<f4"), "int16": np.dtype("<i2")}

Message = dict[str, Any]


class ProtocolError(StationError):
    """A message does not follow the protocol."""


@dataclass(frozen=True)
class Measurement:
    """One pilot's CSI, as the station has it."""

    raw: Array  # (users, antennas, subcarriers, 2), int16 or float32
    time_ns: int  # when the measurement began, on the station's clock
    scale: float = 1.0  # of int16 values
    seq: int | None = None  # the server counts captures if the radio does not
    gain_db: Array | None = None  # (antennas,)
    overload: bool = False
    locked: bool = True
    radio_restarts: int = 0  # when this changes, so does the server's boot_id


def _rounded(value: Any) -> Any:
    return round(value) if isinstance(value, float) and math.isfinite(value) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, int | float) else value


# MATLAB and LabVIEW write every number as a double, and a list of one number as that number.
_Whole = Annotated[int, BeforeValidator(_rounded), Field(gt=-(2**63), lt=2**63)]
_Duration = Annotated[int, BeforeValidator(_rounded), Field(ge=0, le=3600 * 10**9)]


class _Reply(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


class _Description(_Reply):
    protocol: Literal[1]
    users: int = Field(ge=1)
    antennas: int = Field(ge=1)
    frequencies_hz: Annotated[list[Any], BeforeValidator(_listed)]
    source: Origin = "measured"
    capture_ns: _Duration | None = None
    time_uncertainty_ns: _Duration | None = None
    settings: Any = None
    clock_groups: str | list[list[_Whole] | _Whole] | _Whole | None = None
    has_phase: bool = True
    antenna_step_deg: float = Field(default=0, ge=0, le=20)


class _Clock(_Reply):
    time_ns: _Whole


class _Capture(_Reply):
    seq: _Whole
    time_ns: _Whole
    dtype: Literal["float32", "int16"]
    scale: float = Field(default=1.0, gt=1e-37, lt=1e33)
    gain_db: Annotated[list[float] | None, BeforeValidator(_listed)] = None
    overload: bool = False
    locked: bool = True


ReplyT = TypeVar("ReplyT", bound=_Reply)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


_ENCODER = json.JSONEncoder(default=_plain)


def encode(message: Message) -> bytes:
    return _ENCODER.encode(message).encode()


def decode(header: bytes) -> Message:
    """A request or a reply. A field that is null counts as absent."""
    if len(header) > MAX_HEADER_BYTES:
        raise ProtocolError(f"a JSON frame of {len(header):,} bytes; the limit is {MAX_HEADER_BYTES:,}")
    try:
        message = json.loads(header.decode())
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"not JSON in UTF-8 ({error}): {header[:60]!r}") from error
    if not isinstance(message, dict):
        raise ProtocolError(f"not a JSON object: {header[:60]!r}")
    return {key: value for key, value in cast(Message, message).items() if value is not None}


def _checked(model: type[ReplyT], op: str, reply: Message) -> ReplyT:
    try:
        return model.model_validate(reply)
    except ValidationError as error:
        raise ProtocolError(f"the reply to {op}: {explain(error)[:500]}") from error


def read_facts(reply: Message) -> StationFacts:
    given = _checked(_Description, "describe", reply)
    frequencies_hz = _read_frequencies(given.frequencies_hz, given.users)
    subcarriers = frequencies_hz.shape[-1]
    if given.users * given.antennas * subcarriers * 8 > MAX_CSI_BYTES:
        raise ProtocolError(
            f"{given.users} users x {given.antennas} antennas x {subcarriers} subcarriers "
            f"pass the limit of {MAX_CSI_BYTES >> 20} MiB a capture"
        )
    settings = reply.get("settings", {})
    return StationFacts(
        given.users,
        given.antennas,
        np.broadcast_to(frequencies_hz, (given.users, subcarriers)).copy(),
        given.source,
        given.capture_ns,
        given.time_uncertainty_ns,
        cast(Message, settings) if isinstance(settings, dict) else {"settings": settings},
        read_clock_groups(given.clock_groups, given.antennas),
        given.has_phase,
        given.antenna_step_deg,
    )


def read_clock_groups(given: Any, antennas: int) -> tuple[tuple[int, ...], ...]:
    """From "each" or lists of antenna numbers. Nothing given means one group, which is written as ()."""
    if isinstance(given, str):
        if given != "each":
            raise ProtocolError(f'clock_groups: write [[0, 1], [2, 3]] or "each", not {given!r:.40}')
        return tuple((antenna,) for antenna in range(antennas))
    listed: list[Any] = [] if given is None else list(_listed(given))
    if len(listed) > 1 and not any(np.ndim(group) for group in listed):
        raise ProtocolError(
            'clock_groups: a flat list could be one group or many; write [[0, 1], [2, 3]], or "each"'
        )
    groups = tuple(tuple(np.atleast_1d(group).tolist()) for group in listed)
    members = sorted(antenna for group in groups for antenna in group)
    if groups and (members != list(range(antennas)) or not all(groups)):
        raise ProtocolError(f"clock_groups must name each antenna once, counting from 0 to {antennas - 1}")
    return groups


def _read_frequencies(given: list[Any], users: int) -> Array:
    wrong_shape = f"frequencies_hz must be one list of numbers, or {users} (one per user) of equal length"
    try:
        values = np.array(given, dtype=float, ndmin=2)
    except (TypeError, ValueError, OverflowError) as error:
        raise ProtocolError(wrong_shape) from error
    if values.ndim != 2 or not values.size or len(values) not in (1, users):
        raise ProtocolError(wrong_shape)
    if not (np.isfinite(values) & (values >= 1e5)).all():
        raise ProtocolError("frequencies_hz must be absolute and in Hz (2.61e9), not offsets or MHz")
    if (np.diff(values) <= 0).any():
        raise ProtocolError("frequencies_hz must ascend; put the CSI in the same order")
    return values


def read_clock(reply: Message) -> int:
    return _checked(_Clock, "clock", reply).time_ns


def read_measurement(reply: Message, payload: list[memoryview], facts: StationFacts) -> Measurement:
    """Its CSI is a view of `payload`, not a copy."""
    given = _checked(_Capture, "capture", reply)
    if len(payload) != 1:
        raise ProtocolError(f"the reply to capture needs one binary frame after the JSON, not {len(payload)}")
    shape, dtype = (*facts.shape, 2), WIRE_TYPES[given.dtype]
    if payload[0].nbytes != (expected := math.prod(shape) * dtype.itemsize):
        raise ProtocolError(
            f"the CSI has {payload[0].nbytes:,} bytes, but {given.dtype} shaped {shape} "
            f"(users, antennas, subcarriers, 2) has {expected:,}"
        )
    gain_db = None if given.gain_db is None else np.array(given.gain_db)
    if gain_db is not None and len(gain_db) != facts.antennas:
        raise ProtocolError(f"gain_db has {len(gain_db)} values for {facts.antennas} antennas")
    raw = np.frombuffer(payload[0], dtype).reshape(shape)
    scale = given.scale if given.dtype == "int16" else 1.0
    return Measurement(raw, given.time_ns, scale, given.seq, gain_db, given.overload, given.locked)


def write_facts(facts: StationFacts) -> Message:
    reply = {"protocol": VERSION, **vars(facts), "frequencies_hz": facts.frequencies_hz.tolist()}
    reply["clock_groups"] = facts.clock_groups or None
    reply["antenna_step_deg"] = facts.antenna_step_deg or None
    return {key: value for key, value in reply.items() if value is not None}


def write_measurement(measurement: Measurement, seq: int) -> tuple[Message, Array]:
    dtype = "int16" if measurement.raw.dtype.kind == "i" else "float32"
    reply: Message = {"seq": seq, "time_ns": measurement.time_ns, "dtype": dtype}
    if dtype == "int16":
        reply["scale"] = measurement.scale
    if measurement.gain_db is not None:
        reply["gain_db"] = measurement.gain_db
    reply |= {"overload": measurement.overload, "locked": measurement.locked}
    return reply, np.ascontiguousarray(measurement.raw, WIRE_TYPES[dtype])


def as_pairs(csi: Array) -> Array:
    """Complex values as float32 (..., 2): real, then imaginary."""
    return np.ascontiguousarray(csi, np.complex64)[..., None].view(np.float32)
