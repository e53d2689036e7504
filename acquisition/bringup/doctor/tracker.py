"""Does the tracker see each body that the rig file names, and how steadily?"""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from ....common import clock
from ....common.errors import CsirigError
from ....labelling.takes import Tracking
from ....labelling.tracker.track import count_states, show_states
from ...devices.live_tracker import NO_LEVER, LiveTracker
from ...rig_file import RigFile
from .findings import Diagnosis

LISTENING_S = 2
LEAST_TRACKED = 0.9


def examine_tracker(rig: RigFile) -> Iterator[Diagnosis]:
    if not rig.tracker:
        return
    levers_mm = dict.fromkeys(rig.bodies, NO_LEVER) | {user.body: user.lever_mm for user in rig.carried}
    try:
        with closing(LiveTracker(rig)) as tracker:
            tracker.follow(rig.bodies)
            clock.sleep(LISTENING_S)
            tracks = {body: tracker.track(body, clock.monotonic_ns(), mm) for body, mm in levers_mm.items()}
    except CsirigError as error:
        yield Diagnosis.of_error("tracker", str(error).removeprefix(f"{rig.path}: "))
        return
    for body, track in tracks.items():
        if not track:
            fix = "move it; if this tracker repeats the position of a body at rest, set keep_frozen = true"
            yield Diagnosis("warn", "tracker", f"the position of {body!r} does not change at all", fix)
            continue
        rate_hz = (len(track.time_s) - 1) / np.ptp(track.time_s)
        text = f"{body!r} comes {rate_hz:.0f} times a second: {show_states(count_states(track.tracking))}"
        steady = np.count_nonzero(track.tracking == Tracking.TRACKED) >= LEAST_TRACKED * len(track.tracking)
        yield Diagnosis("ok" if steady else "warn", "tracker", text, "" if steady else "free the view of it")
    if rig.carried and rig.tracker.residual_mm is None:
        fix = "run `csirig survey`, and then `csirig calibrate`"
        yield Diagnosis("warn", "tracker", "its frame has not been fitted to the room", fix)
