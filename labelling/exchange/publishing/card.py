"""The data card: README.md, generated from the data."""

import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from scipy.spatial import KDTree

from ....common.arrays import Array
from ...dsp.local_fit import wavelength_mm
from ...splits import PART_NAMES, TEST, TRAIN
from ..additions import NO_SPLIT
from ..parts import Part
from ..tables import ALIGNMENT, index_columns_in
from . import blockage, card_facts
from .card_figures import draw_part
from .citation import cite_as
from .disclosure import PHOTOS
from .propagation import write_scenes
from .publication import Publication
from .quality import QualitySummary

CARD = "README.md"
GAP_SAMPLES = 5000  # about so many test samples give the median distance to the training samples


def markdown_text(text: object) -> str:
    """Keeps a text from being read as Markdown or HTML."""
    line = " ".join(str(text).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*\[\]|#$~]|(?<![^\W_])_|_(?![^\W_])|^[-+=])", r"\\\1", line)


def warning(parts: list[Part]) -> str:
    """Empty if all was measured."""
    sentences: list[str] = []
    meanings = {
        "simulated": "computed by a simulator, not measured",
        "replayed": "replayed from an earlier recording, so the CSI does not belong to the positions",
    }
    for source, meaning in meanings.items():
        if names := [part.name for part in parts if part.setup.source == source]:
            which = "these samples" if len(names) == len(parts) else f"the samples of {', '.join(names)}"
            sentences.append(f"{source.capitalize()} data: {which} were {meaning}.")
    return " ".join(sentences)


def _credits(parts: list[Part]) -> list[str]:
    return list(dict.fromkeys(str(credit) for part in parts if (credit := part.setup.scene.get("credit"))))


def abstract(parts: list[Part], publication: Publication) -> str:
    shapes = dict.fromkeys(
        f"{len(part.antennas)} antennas by {part.setup.frequencies_hz.shape[1]} subcarriers "
        f"at {part.setup.carrier_hz / 1e9:.6g} GHz"
        for part in parts
    )
    count = sum(map(len, parts))
    facts = f"{count:,} samples of channel state information (CSI), each labelled with a position: "
    facts += f"{'; '.join(shapes)}."
    credits = [f"Source of the data: {credit.rstrip('.')}." for credit in _credits(parts)]
    return " ".join(filter(None, (warning(parts), publication.description, facts, *credits)))


def _split_rows(parts: list[Part]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for name in parts[0].splits:
        split = np.concatenate([part.splits[name] for part in parts])
        if NO_SPLIT not in split and TEST in split:
            counts = [int((split == number).sum()) for number in range(len(PART_NAMES))]
            gap_mm, draw = _median_gap_mm(parts, name, counts[TEST]), parts[0].draws[name]
            is_near = gap_mm < min(wavelength_mm(part.setup.carrier_hz) for part in parts) / 2
            rows.append({"name": name, "counts": counts, "gap_mm": gap_mm, "draw": draw, "is_near": is_near})
    return rows


def _median_gap_mm(parts: list[Part], name: str, tests: int) -> float:
    def places_mm(wanted: int) -> Iterator[Array]:
        for part in parts:
            for rows, labels in part.numbered_blocks():
                yield labels["position_mm"][part.splits[name][rows] == wanted]

    random = np.random.default_rng(0)
    tested_mm = np.vstack([mm[random.random(len(mm)) < GAP_SAMPLES / tests] for mm in places_mm(TEST)])
    gaps_mm = np.full(len(tested_mm), np.inf)
    for trained_mm in places_mm(TRAIN):
        # Distinct positions only: a session's thousands of equal ones would make the search quadratic.
        tree: Any = KDTree(np.unique(trained_mm, axis=0), balanced_tree=False)
        gaps_mm = np.minimum(gaps_mm, tree.query(tested_mm, distance_upper_bound=gaps_mm.max())[0])
    return float(np.median(gaps_mm))


def _section(
    folder: Path, part: Part, ray_tracing: dict[str, Any], blockage_picture: str | None
) -> dict[str, Any]:
    survey, picture = QualitySummary.of(part), f"{part.name}.png"
    draw_part(folder / picture, part, survey)
    return {
        "name": part.name,
        "picture": picture,
        "notes": [note for key in ("assumed", "changes") for note in np.ravel(part.setup.scene.get(key, ()))],
        "photos": part.setup.scene.get(PHOTOS, []),
        "blockage": blockage_picture,
        "verdict": card_facts.verdict(part),
        "is_filtered": len(part) < part.accepted,
        "checks": list(card_facts.judgement_facts(part)),
        "ray_tracing": list(card_facts.ray_tracing_facts(ray_tracing)),
        "setup": list(card_facts.setup_facts(part)),
        "quality": list(card_facts.quality_facts(part, survey)),
        "omissions": list(card_facts.omissions(part)),
    }


def write_card(folder: Path, parts: list[Part], publication: Publication, **about: Any) -> None:
    """Writes the files that it shows too. `about` is the rest of what the template names."""
    ray_tracing, pictures = write_scenes(folder, parts), blockage.write_blockage(folder, parts)
    environment = Environment(
        loader=PackageLoader(__package__ or ""),
        undefined=StrictUndefined,
        finalize=markdown_text,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    text = environment.get_template("card.md").render(
        warning=warning(parts),
        title=publication.title or " + ".join(part.name for part in parts),
        abstract=abstract(parts, publication).removeprefix(warning(parts)),
        publication=publication,
        citation=cite_as(publication),
        sections=[_section(folder, part, ray_tracing[part.name], pictures.get(part.name)) for part in parts],
        splits=_split_rows(parts),
        columns=index_columns_in(folder),
        blockage_columns=blockage.COLUMNS if pictures else {},
        has_stations=any(part.setup.stations for part in parts),
        has_takes=any(part.takes for part in parts),
        calibrated=any(part.calibrations for part in parts),
        aligned=(folder / ALIGNMENT).exists(),
        preview=min((path.name for path in folder.glob("*preview.h5")), default=""),
        version=version("csirig"),
        **about,
    )
    (folder / CARD).write_text(text, encoding="utf-8", newline="\n")
