"""The paper's open question, on the twin: is one array more robust to a walker than another?"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...common.errors import CsirigError, InputError
from ...labelling.exchange.parts import file_stem
from ...labelling.reading.dataset import open_dataset
from ...models.core.options import Options
from ...models.core.sample_pool import Progress, quietly
from ...models.experiments.rooms import model_for
from ...models.experiments.walk_report import report_walks
from ..campaign.loop import run_campaign
from ..engine.control import Outcome, RunStatus
from ..planning.campaign_file import CampaignFile
from ..rig_file import RigFile
from ..twin_rig import with_twin
from .session import run_session
from .session_file import SessionFile

HURRY = 10  # the twin's walker keeps its pace, so closer captures of a shorter walk see the same places
LEAST_INTERVAL_S = 0.05
GRID = CampaignFile.model_validate(
    {"name": "grid", "grid": {"step_mm": 10}, "motion": {"settle_s": 0}, "validation": {"model": "none"}}
)


def compare_arrays(
    rigs: Sequence[RigFile],
    campaign: CampaignFile,
    session: SessionFile,
    options: Options,
    out: Path,
    progress: Progress = quietly,
) -> list[dict[str, Any]]:
    """On each rig: a campaign, a plain and a robust model, and the session. The same call resumes."""
    if real := [rig.name for rig in rigs if not rig.twin]:
        raise InputError(
            f"rig {real[0]} is no twin. Record a campaign and a session with each array, train on the "
            "campaigns, and give the sessions and models to `csirig experiment walks`"
        )
    interval_s = min(session.interval_s, max(session.interval_s / HURRY, LEAST_INTERVAL_S))
    hurried = {"interval_s": interval_s, "duration_s": session.slots * interval_s, "countdown_s": 0}
    session = session.model_copy(update=hurried)
    folders, models, taken = list[Path](), list[Path](), set[str]()
    for rig in rigs:
        rig, stem = with_twin(rig, realtime=False), file_stem(rig.name, taken)
        grid, walks = out / f"{stem}-grid", out / f"{stem}-walks"
        _require(run_campaign(campaign, rig, grid, on_status=_showing(progress, grid)))
        _require(run_session(session, rig, walks, on_status=_showing(progress, walks)))
        with open_dataset(grid) as data:
            for robust in (False, True):
                folders.append(walks)
                models.append(model_for(data, replace(options, robust=robust), out, progress).path)
    return report_walks(folders, models, out, progress=progress)


def _showing(progress: Progress, folder: Path) -> Callable[[RunStatus], None]:
    return lambda status: progress(f"Recording {folder.name}", status.recorded, status.planned, "")


def _require(outcome: Outcome) -> None:
    if outcome.state != "complete":
        raise CsirigError(f"{outcome.message}. The same command resumes")
