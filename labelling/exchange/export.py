"""Datasets written out for strangers to use and cite."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal, get_args

from ...common.errors import InputError
from ...common.files import sync_folder
from ..store import layout
from ..takes import EXPORTED_TAKES
from . import tables
from .additions import assign_splits, calibrate
from .folders import new_folder, refuse_existing
from .formats.dichasus_export import write_dichasus
from .formats.hdf5_export import ZENODO_BYTES, ZENODO_FILES, write_hdf5
from .formats.kuleuven_export import write_kuleuven
from .formats.kuleuven_folder import Release
from .parts import Filters, Part, open_parts, require_sound
from .publishing import citation
from .publishing.card import abstract, write_card
from .publishing.cautions import layout_cautions
from .publishing.disclosure import disclose
from .publishing.publication import Publication

ExportFormat = Literal["hdf5", "kuleuven", "dichasus"]
# The least that one complex value takes. Compression may not get this far; then the disk says so.
BYTES_PER_VALUE = {"hdf5": 1, "kuleuven": 8, "dichasus": 8}
MOST_SYNCED_SINGLY = 500  # files; for more, syncing the whole disk is quicker


@dataclass(frozen=True)
class Exported:
    folder: Path
    samples: int
    files: int
    size_bytes: int
    publishing_needs: list[str]  # empty if it can be published as it is
    notes: list[str]


def export_datasets(
    folders: Sequence[str | PathLike[str]],
    out: str | PathLike[str],
    format: ExportFormat = "hdf5",
    *,
    publication: Publication | None = None,
    filters: Filters | None = None,
    names: Sequence[str] = (),
    release: Release = "dataport",
    calibrated: bool = False,
    seed: int = 0,
    tile_mm: float | None = None,
) -> Exported:
    """Writes the recorded samples of `folders` to the new folder `out`, whole or not at all."""
    sources, out = [Path(folder).expanduser() for folder in folders], Path(out).expanduser()
    publication = publication or Publication()
    _check_request(sources, out, format)
    with ExitStack() as stack:
        parts = open_parts(sources, filters or Filters(), names, stack)
        disclosure = disclose(parts, publication)
        tile_mm = assign_splits(parts, seed, tile_mm)
        least_bytes = BYTES_PER_VALUE[format] * sum(len(part) * part.values_per_sample for part in parts)
        draft = stack.enter_context(new_folder(out, least_bytes))
        for source in sources:
            require_sound(source)
        refusals = calibrate(parts) if calibrated else []
        checksums = _write_samples(draft, parts, format, release)
        cautions = [caution for part in parts for caution in layout_cautions(part, format)]
        about = {"format": format, "layout": release, "seed": seed, "tile_mm": tile_mm, "refusals": refusals}
        disclosure.write_photos(draft)
        write_card(draft, parts, publication, cautions=cautions, **about)
        files = _finish(draft, parts, publication, checksums)
        size_bytes = sum((draft / file).stat().st_size for file in files)
        notes = [*refusals, *cautions, *_reservations(parts), *disclosure.notes]
        notes += _zenodo_notes(files, size_bytes)
    return Exported(out, sum(map(len, parts)), len(files), size_bytes, publication.needs, notes)


def _check_request(sources: list[Path], out: Path, format: ExportFormat) -> None:
    if format not in get_args(ExportFormat):
        raise InputError(
            f"there is no format {format!r}; the formats are {', '.join(get_args(ExportFormat))}"
        )
    refuse_existing(out)
    for source in sources:
        if out.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{out}: lies inside the dataset {source}; name a folder outside it")


def _write_samples(folder: Path, parts: list[Part], format: ExportFormat, release: Release) -> dict[str, str]:
    """Gives the checksums that are already known."""
    if format == "kuleuven":
        placements = write_kuleuven(folder, parts, release)
    else:
        placements = (write_hdf5 if format == "hdf5" else write_dichasus)(folder, parts)
    tables.write_index(folder, parts, placements)
    tables.write_antennas_and_frequencies(folder, parts)
    tables.write_stations(folder, parts)
    tables.write_offsets(folder, parts)
    if takes := [take for part in parts for take in part.public_takes()]:
        (folder / EXPORTED_TAKES).write_text(json.dumps(takes), encoding="utf-8")
    return {file: sha256 for placement in placements.values() for file, sha256 in placement.checksums.items()}


def _finish(
    folder: Path, parts: list[Part], publication: Publication, checksums: dict[str, str]
) -> list[str]:
    """Adds the citation files and the checksums, and makes all durable. Gives every file's name."""
    summary = abstract(parts, publication)
    if publication.title and publication.authors:
        citation.write_cff(folder, publication, summary)
    if not publication.missing:
        citation.write_zenodo(folder, publication, summary)
    _seal_all(folder, checksums)
    citation.write_croissant(folder, publication, " + ".join(p.name for p in parts), summary, checksums)
    checksums[citation.CROISSANT] = _seal(folder / citation.CROISSANT)
    with (folder / layout.CHECKSUMS).open("w", encoding="utf-8", newline="\n") as listing:
        listing.writelines(f"{checksums[file]}  {file}\n" for file in sorted(checksums))
    _seal(folder / layout.CHECKSUMS)
    sync_folder(folder)
    return [*checksums, layout.CHECKSUMS]


def _seal(path: Path) -> str:
    with path.open("r+b", buffering=0) as file:
        os.fsync(file.fileno())
        return hashlib.file_digest(file, "sha256").hexdigest()


def _seal_all(folder: Path, checksums: dict[str, str]) -> None:
    """Makes every file durable, and adds the missing ones to `checksums`."""
    at_once = len(checksums) > MOST_SYNCED_SINGLY and hasattr(os, "sync")
    if at_once:
        os.sync()
    with ThreadPoolExecutor() as pool:
        for root, _, names in os.walk(folder):
            prefix = f"{Path(root).relative_to(folder).as_posix()}/".removeprefix("./")
            files = [prefix + name for name in names if not (at_once and prefix + name in checksums)]
            for start in range(0, len(files), MOST_SYNCED_SINGLY):
                some = files[start : start + MOST_SYNCED_SINGLY]
                checksums.update(zip(some, pool.map(_seal, map(folder.joinpath, some)), strict=True))
            sync_folder(Path(root))


def _reservations(parts: list[Part]) -> Iterator[str]:
    for part in parts:
        if not (judgement := part.judgement).complete:
            yield f"{part.name} is {judgement.title.lower()}: {' '.join(judgement.problems).rstrip('.')}"


def _zenodo_notes(files: list[str], size_bytes: int) -> Iterator[str]:
    if len(files) > ZENODO_FILES or any("/" in file for file in files):
        yield f"Zenodo takes {ZENODO_FILES} files and no subfolders, so pack this export into one archive"
    if size_bytes > ZENODO_BYTES:
        yield f"Zenodo takes {ZENODO_BYTES // 10**9} GB in one record; split this export with --table"
