"""Campaigns in the memory lab, with the live audit in this process, and what their labels must satisfy."""

from contextlib import contextmanager

import numpy as np
from campaigns import assert_whole, label_errors_mm, small_campaign
from inline_process import inline_live_checks
from memory_lab import memory_lab

from csirig.labelling import open_dataset
from csirig.labelling.evidence import Claim
from csirig.labelling.store.metadata import Metadata


@contextmanager
def quick_lab(rig, **twin_keys):
    with memory_lab(rig, **twin_keys) as found, inline_live_checks():
        yield found


def settled_campaign(area_mm=(100, 60), *, motion=(), **keys):
    """The memory lab's antennas sway, so it waits as long as a real campaign does."""
    return small_campaign(area_mm, motion={"settle_s": 0.1, **dict(motion)}, **keys)


def assert_supported(folder, truth, within_mm=0.5):
    """Every visible label has its evidence, and an uncertainty that is true."""
    with open_dataset(folder) as data:
        labels = data.labels
    if len(labels):
        errors_mm = label_errors_mm(folder, truth)
        assert errors_mm.max() < within_mm
        assert (labels["evidence"] & Claim.POSITION).all()
        assert labels["uncertainty_mm"].max() <= max(within_mm, 0.5)
        assert np.mean(errors_mm <= labels["uncertainty_mm"]) >= 0.95


def assert_right(folder, truth, within_mm=0.5):
    assert_whole(folder, truth, within_mm)
    assert_supported(folder, truth, within_mm)


def messages(folder, kind):
    with Metadata(folder) as metadata:
        return [event["message"] for event in metadata.events() if event["kind"] == kind]


def epoch_reasons(folder):
    with Metadata(folder) as metadata:
        return [epoch["reason"] for epoch in metadata.epochs()]
