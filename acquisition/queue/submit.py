"""Checking a job while its owner is still at the keyboard."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np

from ...common import clock
from ...common.errors import InputError
from ...labelling.exchange.export import ExportFormat
from ...labelling.exchange.publishing.publication import load_publication
from ...labelling.records import State
from ...labelling.store import layout
from ...labelling.store.disk import free_bytes, require_local
from ...labelling.store.metadata import Metadata
from ...models.core.compatibility import check_model_fits
from ...models.core.model_file import read_model
from ...models.training.train import LEAST_SAMPLES
from ..devices.hooks import Hooks
from ..engine.control import active_runs
from ..engine.disk_space import DISK_RESERVE_BYTES
from ..engine.holds import clear_hold
from ..nomadic.hold_position import parking_plan
from ..nomadic.session_file import SessionFile, is_session, load_session
from ..planning.campaign_file import CampaignFile, load_campaign
from ..planning.estimate import estimate, sample_bytes
from ..planning.plan import plan_for_folder
from ..planning.station_speed import USUAL_SUBCARRIERS, station_speed
from ..rig_file import RigFile, load_rig
from .forecast import MAX_NIGHTS, NIGHT_OVERHEAD_S, forecast
from .job_files import METADATA_FILE, copy_job_files
from .jobs import SHORTEST_NIGHT_S, Job, JobQueue
from .windows import Timetable, parse_start, parse_timetable

EXPORT_FORMATS = get_args(ExportFormat)
MAX_NOTE = 1000


@dataclass(frozen=True)
class Order:
    """A job as its owner typed it."""

    file: str | Path
    rig: str | Path
    out: Path
    windows: Sequence[str] = ()
    days: str = ""
    zone: str | None = None
    start: str | None = None
    priority: int = 0
    note: str = ""
    train: Path | None = None
    export: Path | None = None
    export_format: str = "hdf5"
    mirror: Path | None = None
    metadata: Path | None = None
    calibrate: bool = False


def submit(queue: JobQueue, order: Order) -> Job:
    timetable, now_s = _timetable(order), clock.utc_s()
    if len(order.note) > MAX_NOTE:
        raise InputError(f"--note: longer than the limit of {MAX_NOTE} characters")
    _check_export(order)
    task, rig = _load_task(order.file), load_rig(order.rig)
    Hooks(rig.hooks)
    job = Job(
        name=task.name,
        note=order.note,
        rig_name=rig.name,
        files=queue.folder,
        out=order.out.expanduser().resolve(),
        priority=order.priority,
        start_s=parse_start(order.start, timetable.zone, now_s) if order.start else 0,
        windows=tuple(map(str, timetable.windows)),
        zone=timetable.zone.key,
        train=order.train and order.train.expanduser().resolve(),
        export=order.export and order.export.expanduser().resolve(),
        export_format=order.export_format.lower(),
        calibrate=order.calibrate,
        mirror=order.mirror and order.mirror.expanduser().resolve(),
    )
    _check_paths(job)
    job = (
        _sized_campaign(job, task, rig) if isinstance(task, CampaignFile) else _sized_session(job, task, rig)
    )
    if job.train and job.samples < LEAST_SAMPLES:
        raise InputError(f"--train: the job has {job.samples} samples, and training needs {LEAST_SAMPLES}")
    _check_disks(job, queue.jobs())
    if not forecast([job], now_s):
        raise InputError(f"the job would take more than {MAX_NIGHTS} nights; widen --window, or measure less")
    files = Path(tempfile.mkdtemp(prefix="job-", dir=queue.folder))
    try:
        copy_job_files(files, task, rig)
        if order.metadata:
            shutil.copyfile(order.metadata.expanduser(), files / METADATA_FILE)
        if job.out not in (*map(Path.resolve, active_runs()), *(other.out for other in queue.jobs())):
            clear_hold(job.out)  # whoever adds the job wants it to run
        return queue.add(job.model_copy(update={"files": files}))
    except BaseException:
        shutil.rmtree(files)
        raise


def _check_export(order: Order) -> None:
    if order.export_format.lower() not in EXPORT_FORMATS:
        raise InputError(f"--format {order.export_format!r}: choose one of {', '.join(EXPORT_FORMATS)}")
    if not order.export and (order.metadata or order.calibrate):
        raise InputError(f"{'--metadata' if order.metadata else '--calibrate'}: it goes with --export DIR")
    if order.metadata:
        given = load_publication(order.metadata.expanduser())
        if lacking := [key for key in ("title", "authors", "license") if not getattr(given, key)]:
            raise InputError(
                f"{order.metadata}: to be cited, the export needs {', '.join(lacking)}; add that"
            )


def _load_task(name: str | Path) -> CampaignFile | SessionFile:
    return load_session(name) if is_session(name) else load_campaign(name)


def _timetable(order: Order) -> Timetable:
    timetable = parse_timetable(order.windows, order.days, order.zone)
    for window in timetable.windows:
        if (window.closes_min - window.opens_min) * 60 < 2 * NIGHT_OVERHEAD_S:
            raise InputError(
                f"--window {window}: too short to home and measure; allow {NIGHT_OVERHEAD_S // 30} minutes"
            )
    return timetable


def _sized_campaign(job: Job, campaign: CampaignFile, rig: RigFile) -> Job:
    plan = plan_for_folder(campaign, rig, job.out)
    if campaign.validation.model not in ("auto", "none"):
        _check_model(campaign, rig)
    speed = station_speed(rig, may_capture=False)  # or a job that is due could find the rig busy
    size = estimate(campaign, rig, plan, speed.subcarriers, speed.exchange_s, speed.capture_s)
    measured = 0.0
    if (job.out / layout.DATABASE).exists():
        metadata = Metadata(job.out)
        if metadata.setup.identity.get("plan") != plan.digest():
            raise InputError(
                f"--out {job.out}: it holds {metadata.setup.name}, whose plan differs; give another folder"
            )
        # A campaign with until_db may have grown past the plan that it began with.
        measured = min(sum(map(len, metadata.label_blocks(State.CONFIRMED))) / size.samples, 1)
    sizes = {"samples": size.samples, "duration_s": size.duration_s, "disk_bytes": size.disk_bytes}
    return job.model_copy(update=sizes | {"measured": measured})


def _sized_session(job: Job, session: SessionFile, rig: RigFile) -> Job:
    if walks := [scenario.name for scenario in session.scenarios if scenario.path_mm]:
        raise session.error("scenarios", f"{walks[0]} needs someone to walk; record it with `csirig nomadic`")
    if job.train:
        raise InputError("--train: a session has one place for each user; train on a campaign")
    parking_plan(session, rig)
    shortest_night_s = session.take_s + SHORTEST_NIGHT_S
    if shortest_night_s > job.timetable.longest_s:
        raise session.error(
            "duration_s", "a take cannot be split, and fits no --window; use shorter scenarios"
        )
    if (job.out / layout.DATABASE).exists() and (held := Metadata(job.out).setup).kind != "nomadic":
        raise InputError(f"--out {job.out}: it holds the campaign {held.name}; give another folder")
    samples = session.slots * len(session.scenarios) * len(rig.riders)
    sizes = {
        "samples": samples,
        "duration_s": session.take_s * len(session.scenarios),
        "disk_bytes": samples * sample_bytes(len(rig.array.positions_mm()), _subcarriers(rig)),
    }
    return job.model_copy(update=sizes | {"kind": "session", "shortest_night_s": shortest_night_s})


def _subcarriers(rig: RigFile) -> int:
    return rig.twin.subcarriers if rig.twin else USUAL_SUBCARRIERS


def _check_model(campaign: CampaignFile, rig: RigFile) -> None:
    """The station may be off, so its subcarriers are compared only when the job starts."""
    path = Path(campaign.validation.model)
    try:
        card = read_model(path).card
        frequencies_hz = np.array(card.frequencies_hz or [0] * card.shape[1])
        check_model_fits(path, rig.array.positions_mm(), frequencies_hz, rig.station.carrier_hz)
    except InputError as error:
        raise campaign.error("validation.model", str(error)) from error


def _existing_parent(path: Path) -> Path:
    return next(parent for parent in (path, *path.parents) if parent.exists())


def _check_paths(job: Job) -> None:
    require_local(job.out)
    named = {"--out": job.out, "--train": job.train, "--export": job.export, "--mirror": job.mirror}
    paths = {option: path for option, path in named.items() if path}
    for option, path in paths.items():
        parent = _existing_parent(path)
        resumes = option in ("--out", "--mirror") and (path / layout.DATABASE).exists()
        if path.is_file() or (not resumes and any(path.glob("[!.]*"))):
            raise InputError(f"{option} {path}: it exists and holds something else; give a new path")
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise InputError(f"{option} {path}: cannot write in {parent}")
        for other, outer in paths.items():
            if other != option and path.is_relative_to(outer) and (option, other) != ("--train", "--out"):
                raise InputError(f"{option} {path}: it is inside {other}; give it a path of its own")
    if job.train and (job.train == job.out or job.train.exists()):
        raise InputError(f"--train {job.train}: that is a folder; give a new name for the model's file")
    if job.mirror and _uid(job.mirror) not in (None, _uid(job.out)):
        raise InputError(f"--mirror {job.mirror}: it holds another dataset; give a new path")


def _uid(folder: Path) -> str | None:
    return Metadata(folder).uid if (folder / layout.DATABASE).exists() else None


def _bytes_to_come(job: Job) -> list[tuple[Path, float]]:
    growth_bytes = job.disk_bytes * (1 - job.measured)
    sizes = ((job.out, growth_bytes), (job.mirror, growth_bytes), (job.export, job.disk_bytes))
    return [(path, size_bytes) for path, size_bytes in sizes if path]


def _check_disks(job: Job, queued: list[Job]) -> None:
    def drive(path: Path) -> int:
        return _existing_parent(path).stat().st_dev

    own, promised = Counter[int](), Counter[int]()
    for each in (job, *(other for other in queued if not other.ended)):
        for path, size_bytes in _bytes_to_come(each):
            (own if each is job else promised)[drive(path)] += round(size_bytes)
    for path, _ in _bytes_to_come(job):
        needed_bytes, others_bytes = own[drive(path)] + DISK_RESERVE_BYTES, promised[drive(path)]
        if needed_bytes + others_bytes > free_bytes(path):
            others = f", of which queued jobs need {others_bytes / 1e9:.1f} GB" if others_bytes else ""
            raise InputError(
                f"{path}: the job needs up to {needed_bytes / 1e9:.1f} GB on this disk, and "
                f"{free_bytes(path) / 1e9:.1f} GB are free{others}; make room, or choose another"
            )
