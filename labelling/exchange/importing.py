"""Other people's datasets, and csirig's own exports, made into datasets that every command takes."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..curation.inputs import CHECKED_FACT, USABLE_FACT
from ..curation.judgement import Verdict, judge
from ..evidence import Claim, Result
from ..radio_traits import ClockGroups
from ..reading.dataset import open_dataset
from ..records import Setup
from ..store import layout
from ..store.writer import Store
from ..takes import exported_takes, save_record, save_walker
from .folders import new_folder, refuse_existing
from .formats.array_files import is_array_file, reading
from .formats.arrays_import import arrays_source
from .formats.kuleuven_import import kuleuven_source
from .formats.stuttgart_import import stuttgart_source
from .formats.wifi_import import wifi_source
from .formats.wifi_logs import WifiFormat, is_wifi
from .parts import require_sound
from .quality import QualityChecks
from .radio import with_radio
from .set_aside import SetAside
from .source import ImportSource, Supplied, table_around, with_flags
from .storing import store_all
from .trajectory import Trajectory

ImportFormat = Literal["arrays", "hdf5", "kuleuven", "dichasus", "espargos"] | WifiFormat
FORMATS = {
    "arrays": "csi, frequency_hz and position_mm in an .npz, .npy, .mat (v5 or v7.3), NetCDF or HDF5 file",
    "hdf5": f"an export of csirig's: a folder with a {layout.MANIFEST}",
    "kuleuven": "a folder of channel_measurement_*.npy files",
    "dichasus": "DICHASUS .tfrecords files",
    "espargos": "ESPARGOS .tfrecords files",
    "esp32": "the lines that esp-csi or ESP32-CSI-Tool prints",
    "nexmon": "a pcap file of Nexmon CSI",
    "feitcsi": "FeitCSI's file, from an Intel AX200 or AX210",
    "intel5300": "a log of the Linux 802.11n CSI Tool",
}
UNCHECKED = {
    Claim.FRESH: "The samples were imported, so csirig did not see them taken.",
    Claim.POSITION: "The labels are the source's own; `csirig audit` compares them with the CSI.",
    Claim.GEOMETRY: "The labels are in the source's frame, which csirig has not surveyed.",
    Claim.SAME_ROOM: "The source has no reference samples to show that room and radio stayed the same.",
}


@dataclass(frozen=True)
class Imported:
    folder: Path
    samples: int
    rejected: dict[str, int]  # kept with their reasons, and hidden from readers
    assumed: list[str]
    found: list[str]  # what the data showed
    clock_groups: ClockGroups
    has_phase: bool
    trajectory: dict[str, Any] | None  # how its labels were made


def import_dataset(
    source: str | PathLike[str],
    folder: str | PathLike[str],
    format: ImportFormat | None = None,
    supplied: Supplied | None = None,
) -> Imported:
    """Makes the new dataset `folder`, whole or not at all. The samples keep their source's order."""
    source, folder, supplied = Path(source).expanduser(), Path(folder).expanduser(), supplied or Supplied()
    refuse_existing(folder)
    format = format or _format_of(source)
    if format == "arrays":  # such a file's own name, like csi.npz, says little
        supplied = replace(supplied, name=supplied.name or folder.name)
    with ExitStack() as resources:
        opened = _open(source, format, supplied, resources)
        if is_wifi(format):  # the carrier has been used, and a chip's antennas share its clock
            supplied = replace(supplied, carrier_hz=None, clock_groups=supplied.clock_groups or "one")
        opened = replace(opened, setup=with_flags(opened.setup, supplied))
        tracked = Trajectory(opened, supplied) if supplied.trajectory else None
        opened = tracked.labelled() if tracked else opened
        setup, found = with_radio(opened.setup, opened, SetAside(opened).usable, supplied)
        opened = tracked.with_clock_checked(setup) if tracked else replace(opened, setup=setup)
        set_aside, labels, found = SetAside(opened), opened.labels, [*opened.found, *found]
        setup = _with_tables(opened.setup, labels[["table", "position_mm"]][set_aside.usable])
        least_bytes = 4 * len(labels) * len(setup.antenna_positions_mm) * setup.frequencies_hz.shape[1]
        checks = QualityChecks(setup, opened.antenna_step_deg) if supplied.check else None
        draft = resources.enter_context(new_folder(folder, least_bytes))
        store = resources.enter_context(Store.open(draft, setup))
        store.add_provenance({"command": "import", "format": format, "source": str(source.absolute())})
        for _ in range(labels["epoch"].max() + 1):
            store.start_epoch("imported")
        ids = store_all(store, opened, set_aside, checks)
        if not (accepted := int(set_aside.usable.sum())):
            raise InputError(
                f"{source}: no sample is usable; the first is set aside as: {set_aside.reason(0)}"
            )
        usable = labels[["table", "evidence"]][set_aside.usable]
        if accepted < sum(table.planned for table in setup.tables):
            store.set_fact(USABLE_FACT, np.bincount(usable["table"], minlength=len(setup.tables)))
        if checks:
            store.set_fact(CHECKED_FACT, True)
            found.append(checks.summary())
        if labels["sample_id"].any():  # the source's splits refer to these
            store.put_arrays("source_ids", {"sample_id": ids, "source_id": labels["sample_id"]})
        for take in exported_takes(source, setup, labels):
            save_record(store, take.scenario, take.record)
            if take.walker is not None:
                save_walker(store, take.record, take.walker)
        if tracked:
            tracked.keep(store)
        _record_claims(store, opened, usable)
        store.log("import", " ".join([f"Imported {accepted:,} samples from the {format} format.", *found]))
    return Imported(
        folder,
        accepted,
        set_aside.counts(),
        list(setup.scene.get("assumed", ())),
        found,
        setup.radio().clock_groups,
        setup.has_phase,
        tracked and tracked.summary(),
    )


def _record_claims(store: Store, source: ImportSource, usable: Array) -> None:
    """An import checks next to nothing itself. An export of csirig's brings its samples' evidence along."""
    for claim, unchecked in UNCHECKED.items():
        for table in range(len(store.setup.tables)):
            evidence = usable["evidence"][usable["table"] == table]
            if claim in source.claims:
                store.record_claim(claim, table, *source.claims[claim])
            elif len(evidence) and (evidence & claim.value).all():
                detail, faults = (
                    "It was checked when the source was recorded.",
                    source.unchecked.get(claim, ()),
                )
                store.record_claim(claim, table, Result.PASSED, detail, unchecked=faults)
            else:
                store.record_claim(claim, table, Result.CANNOT_TELL, unchecked)


def _format_of(source: Path) -> ImportFormat:
    if not source.exists():
        raise InputError(f"{source}: no such file or folder")
    if source.name.endswith(layout.MANIFEST) or any(source.glob(f"*{layout.MANIFEST}")) or _is_shard(source):
        return "hdf5"
    if is_array_file(source):
        return "arrays"
    listing = "".join(f"\n  {name:<9} {description}" for name, description in FORMATS.items())
    raise InputError(f"{source}: csirig cannot tell what this is; name its --format. The formats:{listing}")


def _is_shard(path: Path) -> bool:
    import h5py

    from ..store.shards import FORMAT

    if not path.is_file() or not h5py.is_hdf5(path):
        return False
    with reading(path), h5py.File(path, "r") as file:
        attributes: Any = file.attrs
        return str(attributes.get("format")) == FORMAT


def _open(source: Path, format: ImportFormat, supplied: Supplied, resources: ExitStack) -> ImportSource:
    if format not in FORMATS:
        raise InputError(f"there is no format {format!r}; the formats are {', '.join(FORMATS)}")
    if format != "arrays" and (supplied.arrays or supplied.axes or supplied.times):
        raise InputError(f"--array, --axes and --times are for plain arrays, not {format} files")
    if format != "kuleuven" and supplied.kind:
        raise InputError("--kind is for the kuleuven format")
    if format != "nexmon" and supplied.chip:
        raise InputError("--chip is for the nexmon format")
    if is_wifi(format):
        return wifi_source(source, format, supplied)
    if supplied.position_mm or supplied.log_start or supplied.packets:
        raise InputError(f"--position-mm, --log-start and --packets are for Wi-Fi logs, not {format} files")
    if format != "arrays" and supplied.trajectory:
        raise InputError(f"--trajectory is for plain arrays and Wi-Fi logs, not {format} files")
    if format != "arrays" and supplied.tracker.unit:
        raise InputError("--unit is for plain arrays; head a CSV's columns like `x [m]`")
    if format != "espargos" and supplied.transmitters:
        raise InputError("--transmitter is for the espargos format and Wi-Fi logs")
    if format == "kuleuven":
        return kuleuven_source(source, supplied)
    if format == "arrays":
        return arrays_source(source, supplied, resources)
    if supplied.labels:
        raise InputError(
            f"--labels is for plain arrays and the kuleuven format; {format} files hold their own"
        )
    if format in ("dichasus", "espargos"):
        return stuttgart_source(source, format, supplied)
    if _format_of(source) != "hdf5":
        raise InputError(
            f"{source}: not an export of csirig's; leave out --format to read it as plain arrays"
        )
    data = resources.enter_context(open_dataset(source, partial=True))
    require_sound(source)
    doubted = (Result.FAILED, "The source's labels were in doubt when it was exported; see its data card.")
    judgement = judge(source)
    claims = {Claim.POSITION: doubted} if judgement.verdict == Verdict.SUSPECT else {}
    unchecked = {claim: check.unchecked for claim, check in judgement.claims.items()}
    return ImportSource(data.setup, data.labels, data.pieces(), claims=claims, unchecked=unchecked)


def _with_tables(setup: Setup, usable: Array) -> Setup:
    """An import is whole if it holds all of its source's usable samples."""
    tables = setup.tables or (table_around("t1", 0, usable["position_mm"]),)
    planned = np.bincount(usable["table"], minlength=len(tables)).tolist()
    return replace(setup, tables=tuple(replace(t, planned=n) for t, n in zip(tables, planned, strict=True)))
