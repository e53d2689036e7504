"""What real runs store reaches their reports."""

import math
import re

from campaigns import injecting
from judged_nights import visible
from memory_lab import small_rig
from simulated_runs import quick_lab, settled_campaign

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.monitoring.report import report_html
from csirig.labelling import open_dataset
from csirig.labelling.findings import Finding


def test_a_dead_antenna_is_named_on_the_first_screen(tmp_path):
    fault = {"kind": "dead_antenna", "antenna": 5, "duration_s": math.inf}
    with quick_lab(small_rig(1, 16, subcarriers=32)) as (rig, lab), injecting(lab, {40: fault}):
        run_campaign(settled_campaign((60, 30), warm_up_s=0), rig, tmp_path)
    with open_dataset(tmp_path) as data:
        flagged = int(((data.flags & Finding.DEAD_ANTENNA) > 0).sum())
    first_screen = visible(report_html(tmp_path)).partition("What do I do now?")[0]
    assert "Complete, with warnings" in first_screen
    assert f"dead antenna in {flagged} samples (antenna 5)" in first_screen


def test_a_flown_night_says_what_was_flown(tmp_path):
    with quick_lab(small_rig(1, 64, subcarriers=32)) as (rig, _):
        run_campaign(settled_campaign((300, 15), motion={"mode": "fly"}, warm_up_s=0), rig, tmp_path)
    with open_dataset(tmp_path) as data:
        flown, samples = int((data.labels["speed_mm_s"] > 0).sum()), len(data)
    text = visible(report_html(tmp_path))
    assert flown > samples / 2 and "Flown, 5 mm grid" in text
    assert f"Flown {flown} {samples - flown} at rest" in text
    assert re.search(r"Speed [\d.]+ mm/s Lag of t1 -?[\d.]+ ± [\d.]+ ms", text)
