"""Finding the samples of an HDF5 export, or of one shard, which have no database."""

import json
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError, StoreError
from . import layout
from .sample_index import Content, CsiFile, SampleIndex, joined, joined_blocks
from .shards import open_shard, read_labels


class _Head(NamedTuple):
    first_id: int
    file: CsiFile
    uid: str
    setup: str


def listed_checksums(folder: Path) -> dict[str, str]:
    """The SHA-256 of each file that an export's list names. Empty without a list."""
    path = folder / layout.CHECKSUMS
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.is_file() else []
    return {line[66:].removeprefix("./"): line[:64] for line in lines if line.strip()}


def shard_names(path: Path) -> list[str]:
    """The shards of an export's folder or manifest, or a shard itself, named from their folder."""
    if not path.exists():
        raise InputError(f"{path}: no such folder")
    manifest = path / layout.MANIFEST if path.is_dir() else path
    if manifest.suffix != ".json":
        return [path.name]
    if not manifest.exists():
        if several := sorted(file.name for file in path.glob(f"*.{layout.MANIFEST}")):
            raise InputError(f"{path}: holds several datasets; give one of {', '.join(several)}")
        raise InputError(
            f"{path}: not a dataset, as it has neither {layout.DATABASE} nor {layout.MANIFEST}. "
            "`csirig import` reads other formats."
        )
    try:
        content = json.loads(manifest.read_bytes())
        if content["version"] > layout.MANIFEST_VERSION:
            raise StoreError(f"{manifest}: written by a newer csirig; upgrade csirig to read it")
        names = [Path(shard["file"]).name for shard in content["shards"]]
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(f"{manifest}: damaged, or not the manifest of an export ({error!r})") from error
    if not names:
        raise StoreError(f"{manifest}: lists no shards")
    return names


def export_sources(path: Path) -> list[dict[str, Any]]:
    """How the datasets that an export was made from were judged. A shard alone does not say."""
    manifest = path / layout.MANIFEST if path.is_dir() else path
    return json.loads(manifest.read_bytes()).get("sources", []) if manifest.suffix == ".json" else []


class ExportFolder:
    """Raises StoreError for shards that are missing, or do not belong together."""

    def __init__(self, path: Path) -> None:
        names = shard_names(path)
        self._path, self.folder = path, path if path.is_dir() else path.parent
        heads = [self._head(name) for name in names]
        self.uid, self.setup = heads[0].uid, layout.setup_from_json(heads[0].setup)
        for head in heads:
            if head.uid != self.uid:
                raise StoreError(
                    f"{self.folder / head.file.name}: from another dataset than {names[0]}; move it away"
                )
        self._heads = sorted(heads, key=lambda head: head.first_id)

    def confirmed(self) -> tuple[Array, SampleIndex]:
        return self._each_once(joined(list(self._contents())))

    def confirmed_blocks(self) -> Iterator[tuple[Array, SampleIndex]]:
        return map(self._each_once, joined_blocks(self._contents()))

    def _each_once(self, samples: tuple[Array, SampleIndex]) -> tuple[Array, SampleIndex]:
        places = samples[1]
        if len(twice := np.flatnonzero(np.diff(places.sample_id) == 0)):
            first, second = (places.files[int(index)].name for index in places.file[twice[0] : twice[0] + 2])
            raise StoreError(
                f"{self._path}: sample {places.sample_id[twice[0]]} is in both {first} and {second}"
            )
        return samples

    def _contents(self) -> Iterator[Content]:
        for head in self._heads:
            with self._opened(head.file.name) as shard:
                labels = read_labels(shard)
            yield Content(head.first_id, head.file, labels, np.arange(len(labels)))

    def _head(self, name: str) -> _Head:
        with self._opened(name) as shard:
            if shard.attrs["state"] != "confirmed":
                raise StoreError(f"{self.folder / name}: holds rejected samples, which are no dataset")
            csi = shard["csi"]
            file = CsiFile(name, len(csi), csi.dtype.name, float(csi.attrs["scale"]), csi.id.get_offset())
            return _Head(
                int(shard["sample_id"][()].min()), file, shard.attrs["dataset_uid"], shard.attrs["setup"]
            )

    @contextmanager
    def _opened(self, name: str) -> Generator[Any]:
        try:
            with open_shard(self.folder / name) as shard:
                yield shard
        except FileNotFoundError:
            raise StoreError(f"{self.folder / name}: missing; download or copy it again") from None
