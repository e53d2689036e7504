import os
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
from night_helpers import has_ended, until

from csirig.acquisition.engine.side_process import SideProcess
from csirig.common.child_process import ChildEndedError, ChildProcess
from csirig.common.errors import InputError

GUEST = """
import os, pathlib, sys, time
from csirig.common.child_process import parent_gone
from csirig.common.errors import InputError

class Guest:
    def __init__(self, farewell):
        self.farewell = farewell
    def echo(self, value):
        print("noise", sys.stdin.read(), flush=True)
        return value, os.getpid()
    def refuse(self):
        raise InputError("no")
    def die(self):
        os._exit(3)
    def wait(self, obedient):
        self.farewell.with_name("waiting").touch()
        return parent_gone.wait() if obedient else time.sleep(1000)
    def step(self):
        import numpy, threadpoolctl
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    def close(self):
        self.farewell.touch()
"""


@pytest.fixture
def farewell(tmp_path, monkeypatch):
    (tmp_path / "guest.py").write_text(GUEST)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path / "farewell"


def test_calls_answer_in_turn_and_the_object_is_closed(farewell):
    large = os.urandom(3_000_000)
    with closing(ChildProcess("guest:Guest", farewell, grace_s=60)) as child:
        first, refused, last = child.call("echo", large), child.call("refuse"), child.call("echo", 2)
        assert first.result() == (large, child.process.pid) and last.result()[0] == 2
        with pytest.raises(InputError, match="no"):
            refused.result()
    assert farewell.exists() and child.process.returncode == 0


def test_a_death_fails_every_call(farewell):
    with closing(ChildProcess("guest:Guest", farewell)) as child:
        for method in ("die", "refuse"):
            with pytest.raises(ChildEndedError, match="exit code 3"):
                child.call(method).result()


def test_an_object_that_cannot_be_built_says_why():
    with closing(ChildProcess("no_such_module:Thing")) as child, pytest.raises(ModuleNotFoundError):
        child.call("anything").result()


def test_a_call_may_still_answer_after_the_parent_hangs_up(farewell):
    with closing(ChildProcess("guest:Guest", farewell, grace_s=60)) as child:
        answer = child.call("wait", True)
        until(farewell.with_name("waiting").exists)
        child.hang_up()
        assert answer.result() is True


def test_a_busy_child_ends_when_its_parent_is_killed(farewell):
    code = (
        "import pathlib; from csirig.common.child_process import ChildProcess\n"
        "child = ChildProcess('guest:Guest', pathlib.Path('farewell'), grace_s=0.05)\n"
        "print(child.process.pid, flush=True); child.call('wait', False).result()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=farewell.parent, stdout=subprocess.PIPE
    ) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        until(farewell.with_name("waiting").exists)
        parent.kill()
    until(lambda: has_ended(child))


def test_what_runs_beside_a_recording_does_its_algebra_on_one_thread(farewell, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    with closing(SideProcess("guest", "Guest", farewell)) as side:
        assert side.step().result() == {1}
