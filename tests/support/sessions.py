"""Sessions on a small twin, an operator who follows a script, and sessions written straight to a store."""

from unittest import mock

import numpy as np
from twin_data import CARRIER_HZ, START_NS, TwinRadio

from csirig.acquisition.engine.instrument import Instrument
from csirig.acquisition.nomadic.operator import Operator
from csirig.acquisition.nomadic.session_file import SessionFile
from csirig.common import clock
from csirig.labelling.records import Samples, Setup, State, TableSetup, blank_labels
from csirig.labelling.store.writer import Store
from csirig.labelling.takes import Mark, TakeRecord, save_record
from csirig.rig.twin.propagation.receiver import SCALE
from csirig.rig.twin.propagation.walker import walker_mm

FRONT = {"name": "front", "path_mm": [[-1500, 700], [1400, 700]]}


def small_session(slots=4, interval_s=0.1, scenarios=({"name": "reference"}, FRONT), **keys):
    keys = {"countdown_s": 0, "checks": {"warm_up_s": 0}} | keys
    return SessionFile(
        name="test", interval_s=interval_s, duration_s=slots * interval_s, scenarios=scenarios, **keys
    )


def before_slots(actions):
    """Calls `actions[n]` before the first capture of a take that is at least n seconds in."""
    original = Instrument.capture

    def capture(run, not_before_ns, context=None):
        for due_s in [s for s in actions if (context or {}).get("elapsed_s", -1) >= s]:
            actions.pop(due_s)()
        return original(run, not_before_ns, context)

    return mock.patch.object(Instrument, "capture", capture)


class Person:
    """Starts every take and keeps it, unless `answers` says otherwise.

    `actions` maps the n-th take, from 1, to what happens as it begins. What that returns is typed as a mark.
    """

    def __init__(self, answers="", actions=()):
        self.heard, self.bells, self.takes = [], 0, 0
        self._answers, self._actions, self._keys = list(answers), dict(actions), []
        self.operator = Operator(self._hear, self._ring, self._type)

    def _hear(self, text):
        self.heard.append(text)
        if text.startswith("Press"):
            self._keys = [" "]
        elif "Keep" in text:
            self._keys = [self._answers.pop(0) if self._answers else "k"]
        elif text.startswith("Recording for"):
            self.takes += 1
            self._keys = ["typed too early", self._actions.get(self.takes, lambda: None)()]

    def _ring(self):
        self.bells += 1

    def _type(self, wait_s):
        return self._keys.pop(0) if self._keys else clock.sleep(wait_s)


def write_walks(folder, scenarios, *, slots=24, gaps=(), tables=1, at_mm=(120, 120)):
    """The twin's walker, a sample every 0.5 s, and a take every 100 s. `gaps` are slots of every take."""
    radio, carriages_mm = TwinRadio(tables), np.tile(at_mm, (tables, 1))
    entries = tuple(TableSetup(f"t{n + 1}", n, slots * len(scenarios)) for n in range(tables))
    band_hz = np.tile(radio.frequencies_hz, (tables, 1))
    setup = Setup(
        "walks", "nomadic", "simulated", CARRIER_HZ, band_hz, radio.antennas_mm, entries, scenarios, None, 0.5
    )
    with Store.open(folder, setup) as store:
        store.start_epoch("started")
        for index, scenario in enumerate(scenarios):
            start_ns, kept = START_NS + index * 100 * 10**9, [s for s in range(slots) if s not in gaps]
            for slot in kept:
                labels = blank_labels(tables)
                labels["table"] = labels["user"] = range(tables)
                labels["scenario"], labels["point"] = index, slot
                labels["time_ns"] = start_ns + slot * 500_000_000
                labels["position_mm"] = radio.floor.users_mm(carriages_mm)
                person_mm = walker_mm(scenario.path_mm, slot / 2) if scenario.path_mm else None
                store.append(Samples(labels, radio.raw(carriages_mm, 200, person_mm), SCALE), State.CONFIRMED)
            marks = [Mark(key="$", elapsed_s=1.25)]
            save_record(
                store,
                index,
                TakeRecord(start_ns=start_ns, slots=slots, samples=tables * len(kept), marks=marks),
            )
    return folder
