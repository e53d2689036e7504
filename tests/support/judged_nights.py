"""Datasets as good and bad nights leave them, written straight to a store: two tables, 20 points each."""

import html
import re
import shutil
from dataclasses import replace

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
    samples.labels["flags"], samples.labels["speed_mm_s"] = flags, 0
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
    store.log("oddity", "dead antenna (antenna 2): it repeats", 0, antennas={"dead antenna": [2]})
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


def crowded(store):
    """Of `crowded_setup`: each table has flags, retakes, estimates and position checks, and five are lost."""
    begin(store)
    tables = range(len(store.setup.tables))
    store.append(make_samples(store.setup, 3, take=1), State.REJECTED, "stół: 线缆挡路 " + REASON)
    for points, flags in ((range(6), 0), (range(6, 12), Finding.DEAD_ANTENNA)):
        labels = store.labels(sample_ids=record(store, points, flags=flags, tables=tables))
        store.add_predictions(
            labels["sample_id"], labels["position_mm"][:, :2] + 1 + labels["table"][:, None] / 9
        )
    for table in tables:
        store.add_reference(START_NS + table * 10**8, 0, table, 0, [0.01 * table, 0], 0.1, 1, "in place")
        store.log("slip", f"table {store.setup.tables[table].name} was 2.0 mm off", table)
    for table in tables[-5:]:
        store.log("table-lost", f"table {store.setup.tables[table].name} is given up: no answer", table)
    store.log("ended", "samples are missing", state="incomplete")


def crowded_setup(tables):
    """Tables in rows of eight, with long names in several scripts."""
    words = (
        "north-window-measurement",
        "stół-przy-północnym-oknie",
        "стол-возле-северной-стены",
        "北侧窗户旁边的测量台",
    )
    words += ("الطاولة-الشمالية",)
    corners_mm = np.array([(0, 0), (900, 0), (900, 900), (0, 900)])
    entries = tuple(
        TableSetup(
            f"{words[n % 5]}-{n + 1}",
            n,
            20,
            (np.add(corners_mm, (n % 8 * 1000, 500 + n // 8 * 1100))).tolist(),
        )
        for n in range(tables)
    )
    scene = {"notes": ["café", "实验室"], "SNR_dB": 31.5, "polarisation": "vertical"}
    setup = make_setup(tables, name="Pomiar-nocny-w-dużej-sali-北侧实验室-без-прямой-видимости", scene=scene)
    return replace(setup, tables=entries, scenarios=setup.scenarios[:1])


def write_night(folder, night, setup=SETUP):
    if night is gapped:
        setup = type(SETUP)(**vars(SETUP) | {"kind": "nomadic", "step_mm": None, "interval_s": 1})
    with Store.open(folder, setup) as store:
        if setup.kind == "grid":
            targets_mm = make_samples(setup, range(20)).labels["commanded_mm"].reshape(20, -1, 2)
            store.put_arrays(
                "plan", {"targets_mm": targets_mm, "wanted": np.ones(targets_mm.shape[:2], bool)}
            )
        night(store)
    return folder


def mirror_of(folder, target):
    """With the original gone."""
    mirror(folder, target)
    shutil.rmtree(folder)
    return target


def plain(text):
    """The words of a text, whatever marks or wraps them."""
    return " ".join(re.sub(r"[`\\]", "", html.unescape(text)).split())


def visible(page):
    page = re.sub(r"<(style|title)>.*?</\1>|</?(code|kbd|bdi)\b[^>]*>", "", page, flags=re.DOTALL)
    return plain(re.sub(r"<[^>]+>", " ", page))
