"""Datasets as good and bad nights leave them, written straight to a store: two tables, 20 points each."""

import shutil

import numpy as np
from store_data import START_NS, make_samples, make_setup

from csirig.labelling.evidence import Claim, Result
from csirig.labelling.findings import Finding
from csirig.labelling.records import State, TableSetup
from csirig.labelling.store.mirror import mirror
from csirig.labelling.store.writer import Store
from csirig.labelling.takes import TakeRecord, save_record

EVERY_CLAIM = Claim.FRESH | Claim.POSITION | Claim.GEOMETRY | Claim.SAME_ROOM
TABLES = tuple(
    TableSetup(f"t{n + 1}", n, 20, ((x, 0), (x + 50, 0), (x + 50, 50), (x, 50)))
    for n, x in enumerate((0, 1000))
)
SETUP = type(make_setup())(**vars(make_setup()) | {"tables": TABLES})
REASON = "cable in the way from 02:10, page 47"


def record(store, points=range(20), *, evidence=EVERY_CLAIM, flags=0, tables=(0, 1), **keys):
    samples = make_samples(store.setup, points, **keys)
    own = np.isin(samples.labels["table"], tables)
    samples = type(samples)(samples.labels[own], samples.raw[own], samples.scale)
    samples.labels["flags"] = flags
    ids = store.append(samples)
    store.confirm(ids, evidence=evidence, uncertainty_mm=0.25)
    return ids


def begin(store):
    store.log("started", "started on rig bench")
    store.start_epoch("started")
    store.set_fact("audited", False)


def audit(store, suspects=(), result=Result.PASSED, detail="20 of 20 samples were audited, with no suspect"):
    fact = {}
    for index, table in enumerate(store.setup.tables):
        ids = store.labels(State.CONFIRMED, index)["sample_id"].tolist()
        own = [each for each in suspects if each in ids]
        fact[table.name] = {
            "result": Result.FAILED if own else result,
            "detail": detail,
            "samples": len(ids),
            "audited": len(ids) * (result == Result.PASSED),
            "suspects": len(own),
            "suspect_ids": own,
            "last_sample_id": max(ids),
        }
    store.set_fact("audit", fact)


def finish(store, **audit_keys):
    audit(store, **audit_keys)
    store.set_fact("audited", True)
    store.log("ended", "all recorded", state="complete")


def clean(store):
    begin(store)
    record(store)
    finish(store)


def flagged(store):
    begin(store)
    record(store, range(8))
    record(store, range(8, 17), flags=Finding.DEAD_ANTENNA)
    record(store, range(17, 20), flags=Finding.DEAD_ANTENNA | Finding.CLIPPED)
    finish(store)


def suspect(store):
    clean(store)
    audit(store, suspects=[3, 5, 7])


def coarse(store):
    begin(store)
    record(store, evidence=EVERY_CLAIM & ~Claim.GEOMETRY)
    for table in (0, 1):
        store.record_claim(Claim.GEOMETRY, table, Result.CANNOT_TELL, "One antenna cannot show it")
    finish(store, result=Result.CANNOT_TELL, detail="A grid of 100 mm is too coarse to audit")


def rejected(store):
    clean(store)
    store.reject(range(6), REASON)
    store.reject([6], REASON.replace("47", "48"))


def unaudited(store):
    begin(store)
    record(store)
    store.log("ended", "interrupted; the tables are stopped", state="stopped")


def killed(store):
    begin(store)
    record(store, range(12))
    store.append(make_samples(SETUP, [12, 13]))


def resumed(store):
    killed(store)
    begin(store)
    store.reject(store.labels(State.PROVISIONAL)["sample_id"], "its table slipped by 2.0 mm")
    store.log("slip", "table t1 slipped by 2.0 mm", 0)
    record(store, range(12, 20), take=1)
    finish(store)


def lost(store):
    begin(store)
    record(store, range(5))
    store.log("table-lost", "table t2 is given up: it does not answer", 1)
    record(store, range(5, 20), tables=[0])
    store.log("ended", "15 samples are missing", state="incomplete")


def latched(store):
    begin(store)
    record(store, range(5))
    store.log("safety-stop", "table t1: the emergency stop is pressed")


def gapped(store):
    store.log("started", "started on rig bench")
    store.start_epoch("started")
    for scenario in (0, 1):
        store.append(make_samples(store.setup, 4, scenario=scenario), State.REJECTED, "late")
        ids = record(store, [0, 1, 2, 3, 5, 6, 7, 8, 9], scenario=scenario)
        save_record(store, scenario, TakeRecord(start_ns=START_NS, slots=10, samples=len(ids)))
    store.log("ended", "all recorded", state="complete")


def write_night(folder, night):
    setup = SETUP
    if night is gapped:
        setup = type(SETUP)(**vars(SETUP) | {"kind": "nomadic", "step_mm": None, "interval_s": 1})
    with Store.open(folder, setup) as store:
        if setup.kind == "grid":
            targets_mm = make_samples(setup, range(20)).labels["commanded_mm"].reshape(20, 2, 2)
            store.put_arrays("plan", {"targets_mm": targets_mm, "wanted": np.ones((20, 2), bool)})
        night(store)
    return folder


def mirror_of(folder, target):
    """With the original gone."""
    mirror(folder, target)
    shutil.rmtree(folder)
    return target
