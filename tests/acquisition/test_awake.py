"""No computer suspends in mid-run."""

import wakepy
from memory_lab import small_rig
from simulated_runs import quick_lab, settled_campaign

from csirig.acquisition.campaign.loop import run_campaign


def test_the_computer_is_kept_awake_during_a_run(tmp_path, monkeypatch):
    monkeypatch.setenv("WAKEPY_FAKE_SUCCESS", "1")
    requests = []

    def time_left_s():
        requests.append(wakepy.modecount())
        return 0

    with quick_lab(small_rig(1, 16)) as (rig, _):
        run_campaign(settled_campaign(), rig, tmp_path / "data", time_left_s=time_left_s)
    assert requests[-1] == 1 and wakepy.modecount() == 0
