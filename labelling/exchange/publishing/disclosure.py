"""What is listed for publication: scene keys, station settings and photos. All else stays behind."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, cast

from ....common.errors import InputError
from ..parts import Part, file_stem
from .privacy import is_public_value
from .propagation import stated_facts
from .publication import Publication

SCENE, STATION, PHOTOS = GROUPS = ("scene", "station", "photos")
HARMLESS_IMAGE_DETAILS = (
    "icc_profile",
    "transparency",
    "gamma",
    "srgb",
    "dpi",
    "aspect",
    "progressive",
    "progression",
)


@dataclass
class Disclosure:
    photos: dict[str, bytes] = field(default_factory=dict[str, bytes])  # by their file in the export
    notes: list[str] = field(default_factory=list[str])  # for the publisher

    def write_photos(self, folder: Path) -> None:
        for name, content in self.photos.items():
            (folder / name).write_bytes(content)


def disclose(parts: list[Part], publication: Publication) -> Disclosure:
    """Adds to each part's scene what `publication` lists or states. Refuses an entry that no part has."""
    offers, disclosure = [_on_offer(part) for part in parts], Disclosure()
    for entry in publication.publish:
        if not any(_matches(entry, *item) is not None for offer in offers for item in offer):
            known = ", ".join(dict.fromkeys(f"{group}.{name}" for offer in offers for group, name in offer))
            raise InputError(f"publish: there is no {entry!r}; there is {known or 'nothing more to publish'}")
    stems = set[str]()
    for part, offer in zip(parts, offers, strict=True):
        chosen = dict(_chosen(part, offer, publication, disclosure.notes))
        scene = dict(part.setup.scene)
        for (group, name), value in chosen.items():
            if group == SCENE:
                scene.pop(name.lower(), None)
                scene[name] = value
            elif group == STATION:
                scene[STATION] = scene.get(STATION, {}) | {name: value}
            else:
                file = _photo_file(part, name, stems)
                disclosure.photos[file] = _without_metadata(value, f"{part.name}: {name}", disclosure.notes)
                scene[PHOTOS] = [*scene.get(PHOTOS, []), file]
        typed = {key.lower() for key in publication.scene}
        scene = {key: value for key, value in scene.items() if key.lower() not in typed} | publication.scene
        part.setup = replace(part.setup, scene=scene)
        stated_facts(part)  # a wrong one is refused now, before the samples are written
        published = {key.lower() for key in scene}
        if keys := [key for key in part.data.setup.scene if key.lower() not in published]:
            disclosure.notes.append(
                f"{part.name}: these keys of the scene may be private, and stayed behind: {', '.join(keys)}. "
                "To publish one, add --publish KEY"
            )
    return disclosure


def _on_offer(part: Part) -> dict[tuple[str, str], Any]:
    scene = {key: value for key, value in part.data.setup.scene.items() if key.lower() != PHOTOS}
    # An earlier export keeps the station's settings in its scene.
    station: dict[str, Any] = scene.pop(STATION) if isinstance(scene.get(STATION), dict) else {}
    photos = dict[str, bytes]()
    if metadata := part.metadata:
        station = station | _over_runs([run[STATION] for run in metadata.provenance() if STATION in run])
        kept = metadata.attachments().items()
        photos = {
            PurePosixPath(name).name: content for name, content in kept if name.startswith(f"{PHOTOS}/")
        }
    found = zip(GROUPS, (scene, station, photos), strict=True)
    return {(group, name): value for group, values in found for name, value in values.items()}


def _over_runs(runs: list[Mapping[str, Any]]) -> dict[str, Any]:
    """A setting that changed between the runs of a campaign gives its value in each."""
    settings = {key: [run.get(key) for run in runs] for run in runs for key in run}
    return {
        key: values[0] if all(value == values[0] for value in values) else {"by_run": values}
        for key, values in settings.items()
    }


def _matches(entry: str, group: str, name: str) -> bool | None:
    """True if the entry names this very item, False if it names its whole group, and None if neither."""
    spellings = (name, f"{group}.{name}", f"{group}/{name}")
    if entry.casefold() in (spelling.casefold() for spelling in spellings):
        return True
    return False if entry.casefold() == group else None


def _chosen(
    part: Part, offer: dict[tuple[str, str], Any], publication: Publication, notes: list[str]
) -> Iterator[tuple[tuple[str, str], Any]]:
    """An item that is named goes out whatever it holds. A whole group goes without what looks private."""
    for (group, name), value in offer.items():
        listed = {_matches(entry, group, name) for entry in publication.publish} - {None}
        if listed and (group == PHOTOS or is_public_value({name: value})):
            yield (group, name), value
        elif True in listed:
            notes.append(f"{part.name}: {group}.{name} looks private, and is published because you named it")
            yield (group, name), value
        elif listed and group == STATION:
            notes.append(
                f"{part.name}: {group}.{name} looks private, and stayed behind; name it to publish it"
            )


def _photo_file(part: Part, name: str, taken: set[str]) -> str:
    path = PurePosixPath(name)
    ending = "".join(letter for letter in path.suffix.lower() if letter.isascii() and letter.isalnum())
    return f"{file_stem(f'photo-{path.stem}-{part.name}', taken)}.{ending or 'bin'}"


def _without_metadata(content: bytes, name: str, notes: list[str]) -> bytes:
    """A camera stores where and when a photo was taken, and often whose camera it is."""
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(content)) as image:
            upright = ImageOps.exif_transpose(image)
            details = cast(dict[str, Any], image.info)
            if not image.getexif() and all(k in HARMLESS_IMAGE_DETAILS or "jfif" in k for k in details):
                return content
            kept = {key: value for key, value in details.items() if key in HARMLESS_IMAGE_DETAILS}
            plain = Image.frombytes(upright.mode, upright.size, upright.tobytes())
            if upright.mode == "P":
                plain.putpalette(upright.getpalette() or [])
            kind = "JPEG" if image.format == "MPO" else image.format  # a phone's JPEG with extra frames
            plain.save(written := io.BytesIO(), kind, quality=95, **kept)
            return written.getvalue()
    except (OSError, ValueError, KeyError, Image.DecompressionBombError):
        notes.append(
            f"{name} cannot be read as a picture, so it is published with any location that it holds"
        )
        return content
