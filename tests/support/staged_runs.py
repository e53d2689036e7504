"""Runs and jobs as the page meets them, with no process behind them."""

import judged_nights
from night_helpers import small_twin, write_rig

from csirig.acquisition.engine.control import RunStatus, TableStatus, announce_run, publish_status, run_key
from csirig.acquisition.queue.jobs import Job, JobQueue
from csirig.labelling.store.writer import Store

RADIO = {"antenna_level_db": [0, 1, -1], "csi_db": [[[0, 5]] * 3] * 2}


def _begun(store):
    judged_nights.begin(store)
    judged_nights.record(store, range(7))


class StagedRun:
    """It passes for a `csirig run` in this process."""

    def __init__(self, folder, rig="bench", night=_begun, **status):
        self.folder, self.rig = judged_nights.write_night(folder, night), rig
        self._entry, self.key = announce_run(folder), run_key(folder)
        self.show(**status)

    def show(self, lost=None, **status):
        tables = [
            TableStatus(name=name, planned=20, recorded=7, position_mm=(x_mm, 5), lost=reason)
            for name, x_mm, reason in (("t1", 5, None), ("t2", 1005, lost))
        ]
        keys = {"name": self.folder.name, "rig": self.rig, "tables": tables, "phase": "recording"}
        publish_status(self.folder, RunStatus(**keys | RADIO | status))

    def stop(self):
        with Store.open_existing(self.folder) as store:
            store.log("ended", "stopped on request", state="stopped")
        self.end()

    def end(self, state="ended"):
        self.show(state=state)
        self._entry.unlink()
        return self


def ended_run(folder, night, state="ended", rig="bench"):
    return StagedRun(folder, rig, night).end(state)


def staged_job(out, rig="bench", **fields):
    files = out.with_name(f"{out.name}-files")
    files.mkdir()
    write_rig(files / "rig.toml", small_twin(), name=rig)
    job = Job(name=out.name, rig_name=rig, files=files, out=out, duration_s=3600, **fields)
    return JobQueue().add(job)
