"""The twin's own process. It reads a line of JSON and answers with one, and ends when its input does.

The first line is the Layout. A pipe closes however its writer dies, so no twin outlives its parent.
"""

import json
import os
import shutil
import sys
import threading
from contextlib import closing
from typing import Any

from ...common import clock
from ...common.errors import CsirigError
from .faults import Fault
from .lab import Lab
from .lab_spec import Layout


def _say(**reply: Any) -> None:
    print(json.dumps(reply), flush=True)


def _obey(lab: Lab, done: threading.Event) -> None:
    try:
        for line in sys.stdin:
            request = json.loads(line)
            if "inject" in request:
                lab.inject(Fault.model_validate(request["inject"]))
            elif "mend" in request:
                lab.mend(request["mend"])
            _say(carriages_mm=lab.carriages_mm(clock.monotonic_ns()).tolist())
    finally:
        done.set()


def main() -> None:
    sys.setswitchinterval(0.0005)  # the boards' thread must not wait long for the station's
    if not (first_line := sys.stdin.readline()):
        return
    layout = Layout.model_validate(json.loads(first_line))
    try:
        _run(layout)
    except BrokenPipeError:  # the parent died while the lab was starting
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        shutil.rmtree(layout.scratch, ignore_errors=True)


def _run(layout: Layout) -> None:
    try:
        lab = Lab(layout)
    except (CsirigError, OSError) as error:
        return _say(error=str(error))
    with closing(lab):
        _say(ports=list(lab.tables.ports), endpoint=lab.server.endpoint)
        done = threading.Event()
        threading.Thread(target=_obey, args=(lab, done), daemon=True).start()
        return lab.serve(until=done)


if __name__ == "__main__":
    main()
