"""The main job on the twin, with no set-up."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..common.errors import CsirigError, StoreError
from ..labelling.curation.judgement import judge
from ..labelling.records import State
from ..labelling.store.metadata import Metadata
from ..labelling.store.verify import verify
from ..models.evaluation.figures import plot_true_against_predicted
from .campaign.loop import run_campaign
from .engine.control import RunStatus
from .monitoring.report import try_report, write_report
from .planning.campaign_file import load_campaign
from .rig_file import load_rig


@dataclass(frozen=True)
class Demo:
    samples: int
    predicted: int
    mean_error_mm: float
    picture: Path
    report: Path
    judgement: str


def run_demo(folder: Path, on_status: Callable[[RunStatus], None] | None = None) -> Demo:
    outcome = run_campaign(load_campaign("demo"), load_rig("twin-demo"), folder, on_status=on_status)
    if outcome.state != "complete":
        try_report(folder)
        raise CsirigError(f"{outcome.message}. Run the same command to go on")
    if problems := verify(folder):
        raise StoreError("; ".join(map(str, problems)))
    with Metadata(folder) as metadata:
        labels, predictions, setup = metadata.labels(State.CONFIRMED), metadata.predictions(), metadata.setup
        judgement = judge(metadata)
    _, labelled, predicted = np.intersect1d(
        labels["sample_id"], predictions["sample_id"], return_indices=True
    )
    if not len(predicted):
        raise CsirigError(f"the positioning model placed no sample; `csirig info {folder}` shows why")
    true_mm, predicted_mm = labels["position_mm"][labelled, :2], predictions["xy_mm"][predicted]
    picture = folder / "validation.png"
    plot_true_against_predicted(true_mm, predicted_mm, setup, picture)
    error_mm = float(np.linalg.norm(predicted_mm - true_mm, axis=1).mean())
    return Demo(
        judgement.counts.recorded, len(true_mm), error_mm, picture, write_report(folder), judgement.line
    )
