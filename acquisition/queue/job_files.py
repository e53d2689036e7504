"""The queue's own copy of a job's files, so that editing or deleting the originals changes nothing."""

import shutil
from pathlib import Path
from typing import Any, cast

import tomlkit

from ..engine.provenance import listed_photos
from ..nomadic.session_file import SessionFile
from ..planning.campaign_file import CampaignFile
from ..rig_file import RigFile

JOB_FILE, RIG_FILE, METADATA_FILE = "job.toml", "rig.toml", "metadata.toml"


def copy_job_files(folder: Path, task: CampaignFile | SessionFile, rig: RigFile) -> None:
    """The station's keys are secrets, and stay where they are."""

    def keep(path: Path, subfolder: str) -> str:
        copy = folder / subfolder / path.name
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(path, copy)
        return copy.relative_to(folder).as_posix()

    rig_keys, task_keys = (file.model_dump(exclude_unset=True, exclude_none=True) for file in (rig, task))
    if rig.hooks:
        rig_keys["hooks"] = keep(rig.hooks, "hooks")
    if rig.array.positions:
        rig_keys["array"]["positions"] = keep(rig.array.positions, "array")
    for number, station in enumerate(rig.stations):
        if station.array.positions:
            rig_keys["stations"][number]["array"]["positions"] = keep(
                station.array.positions, f"array-{number}"
            )
    if isinstance(task, CampaignFile):
        if task.grid.points:
            task_keys["grid"]["points"] = keep(task.grid.points, "points")
        if task.validation.model not in ("auto", "none"):
            task_keys["validation"]["model"] = keep(Path(task.validation.model), "model")
    if photos := listed_photos(task.scene, task.path):
        task_keys["scene"]["photos"] = [keep(path, "photos") for path in photos.values()]
    for name, keys in ((RIG_FILE, rig_keys), (JOB_FILE, task_keys)):
        (folder / name).write_text(tomlkit.dumps(_for_toml(keys)), encoding="utf-8")


def _for_toml(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _for_toml(item) for key, item in cast(dict[str, Any], value).items()}
    if isinstance(value, list | tuple):
        return [_for_toml(item) for item in cast(list[Any], value)]
    return str(value) if isinstance(value, Path) else value
