"""What a store keeps beside its samples: epochs, events, references, facts and provenance."""

import io
import json
import platform
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from numpy.typing import ArrayLike
from sqlalchemy import Connection, Table, insert, select, update

from ...common import clock
from ...common.arrays import Array
from ...common.errors import InputError
from ..evidence import Claim, Result, claim_fact
from ..records import PREDICTIONS
from . import schema
from .committer import Change
from .layout import to_json
from .metadata import Metadata

MAX_ATTACHMENT_BYTES = 200_000_000
LIBRARIES = ("csirig", "numpy", "scipy", "h5py", "sqlalchemy", "pyserial", "pyzmq", "tensorflow", "keras")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "system": platform.system()}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def storable(text: str) -> str:
    """A path or a device's reply can hold what UTF-8 cannot, and must not fail a commit."""
    return text.encode(errors="backslashreplace").decode()


class Notes(ABC):
    metadata: Metadata
    _next_epoch: int

    @abstractmethod
    def _submit(self, change: Change) -> None: ...

    @abstractmethod
    def flush(self) -> None: ...

    def _put(self, table: Table, /, **values: Any) -> None:
        values = {key: storable(value) if isinstance(value, str) else value for key, value in values.items()}
        self._submit(insert(table).prefix_with("OR REPLACE").values(values))

    def start_epoch(self, reason: str, **details: Any) -> int:
        """Gives its number. The first is 0."""
        epoch, self._next_epoch = self._next_epoch, self._next_epoch + 1
        self._put(
            schema.epochs, epoch=epoch, time_ns=clock.time_ns(), reason=reason, details=to_json(details)
        )
        return epoch

    def set_corrections(self, epoch: int, gains: ArrayLike) -> None:
        """`gains` is complex (antennas,). They stand beside the CSI, and never change it."""
        packed = np.asarray(gains, "<c8").tobytes()
        self._submit(update(schema.epochs).filter_by(epoch=int(epoch)).values(corrections=packed))

    def log(self, kind: str, message: str, table: int | str | None = None, **details: Any) -> None:
        texts = {"kind": kind, "message": message, "table_ref": to_json(table), "details": to_json(details)}
        self._put(schema.events, time_ns=clock.time_ns(), **texts)

    def set_fact(self, name: str, value: Any) -> None:
        self._put(schema.facts, name=name, content=to_json(value))

    def record_claim(
        self,
        claim: Claim,
        table: int | str,
        result: Result,
        detail: str = "",
        *,
        unchecked: Sequence[str] = (),
    ) -> None:
        """What the latest check of this claim found, for a table given by index or by name.

        `detail` is a sentence for people: what showed it, what is wrong, or why nothing could tell.
        `unchecked` names the faults that this rig could not have shown.
        """
        name = table if isinstance(table, str) else self.metadata.setup.tables[table].name
        found = {"result": Result(result), "detail": detail} | (
            {"unchecked": [*unchecked]} if unchecked else {}
        )
        key, entry = claim_fact(claim), {name: found}

        def merge(connection: Connection) -> None:
            stored = connection.scalar(select(schema.facts.c.content).filter_by(name=key))
            values = {"name": key, "content": to_json(json.loads(stored or "{}") | entry)}
            connection.execute(insert(schema.facts).prefix_with("OR REPLACE"), values)

        self._submit(merge)

    def fact(self, name: str) -> Any:
        self.flush()
        return self.metadata.fact(name)

    def put_arrays(self, name: str, arrays: Mapping[str, ArrayLike]) -> None:
        npz = io.BytesIO()
        with ZipFile(npz, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            for key, array in arrays.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                    np.save(file, array, allow_pickle=False)
        self._put(schema.arrays, name=name, npz=npz.getvalue())

    def arrays(self, name: str) -> dict[str, Array] | None:
        self.flush()
        return self.metadata.arrays(name)

    def add_reference(
        self,
        time_ns: int,
        epoch: int,
        table: int,
        point: int,
        displacement_mm: ArrayLike,
        sigma_mm: float,
        mismatch: float,
        verdict: str,
    ) -> None:
        """`displacement_mm` is x and y, and then z and the angle in degrees as far as the rig has them."""
        x_mm, y_mm, z_mm, angle_deg = np.append(displacement_mm, [np.nan, np.nan])[:4].tolist()
        self._put(
            schema.reference_visits,
            time_ns=int(time_ns),
            epoch=int(epoch),
            table_index=int(table),
            point=int(point),
            displacement_x_mm=x_mm,
            displacement_y_mm=y_mm,
            displacement_z_mm=z_mm,
            displacement_deg=angle_deg,
            sigma_mm=float(sigma_mm),
            mismatch=float(mismatch),
            verdict=str(verdict),
        )

    def add_predictions(self, ids: ArrayLike, xy_mm: ArrayLike) -> None:
        predictions = np.empty(np.size(ids), PREDICTIONS)
        predictions["sample_id"], predictions["xy_mm"] = ids, np.reshape(xy_mm, (-1, 2))
        self._put(schema.predictions, time_ns=clock.time_ns(), packed=predictions.tobytes())

    def add_provenance(self, content: Mapping[str, Any]) -> None:
        self._put(
            schema.provenance, time_ns=clock.time_ns(), content=to_json({"versions": versions(), **content})
        )

    def attach(self, name: str, content: bytes) -> None:
        if len(content) > MAX_ATTACHMENT_BYTES:
            raise InputError(f"{name}: larger than the limit of {MAX_ATTACHMENT_BYTES // 10**6} MB")
        self._put(schema.attachments, name=name, content=bytes(content))
