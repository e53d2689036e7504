"""A model's file: a NumPy .npz of plain arrays and a JSON card. Reading one runs no code."""

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.files import write_whole
from .card import VERSION, Card, Saved
from .paper_weights import is_keras_file, read_paper_weights

MAX_BYTES = 2 * 2**30  # unpacked


def write_arrays(path: Path, header: str, arrays: dict[str, Array]) -> None:
    content = io.BytesIO()
    members: dict[str, Any] = {"card": np.frombuffer(header.encode(), np.uint8), **arrays}
    np.savez(content, **members)
    write_whole(path, content.getvalue())


def read_arrays(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """Reads every byte, so that the archive's checksums show any damage."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**30} GB for a model")
            arrays = {
                name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
                for name in archive.namelist()
            }
        return dict(json.loads(arrays.pop("card").tobytes())), arrays
    except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError, RuntimeError, OSError) as error:
        raise damaged(path) from error


def damaged(path: Path) -> InputError:
    return InputError(f"{path}: damaged, or not a model. Copy it again, or make one with `csirig train`")


def write_model(path: Path, saved: Saved) -> None:
    write_arrays(path, json.dumps(saved.card.model_dump()), saved.arrays)


def read_model(path: Path) -> Saved:
    """A file from `csirig train`, or one of the paper's authors' .h5 files."""
    if not path.is_file():
        raise InputError(f"{path}: no such model file. `csirig train DIR --out MODEL` makes one")
    if is_keras_file(path):
        return read_paper_weights(path)
    header, arrays = read_arrays(path)
    if header.get("version") not in range(VERSION + 1) and "kind" in header:
        raise InputError(f"{path}: written by a newer csirig; upgrade csirig to read it")
    try:
        saved = Saved(Card.model_validate(header), arrays)
    except ValueError as error:
        raise damaged(path) from error
    if not saved.group("weights"):
        raise damaged(path)
    return saved
