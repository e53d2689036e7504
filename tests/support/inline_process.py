"""The live audit in the test's own process: starting a child is most of a small campaign's cost."""

from concurrent.futures import Future
from importlib import import_module
from unittest import mock


class InlineProcess:
    """As SideProcess, but each step is over when the call returns."""

    def __init__(self, module, name, *arguments):
        self._build, self._worker = lambda: getattr(import_module(module), name)(*arguments), None

    def step(self, *arguments):
        self._worker = self._worker or self._build()
        done = Future()
        done.set_result(self._worker.step(*arguments))
        return done

    def close(self):
        self._worker = None


def inline_live_checks():
    return mock.patch("csirig.acquisition.campaign.live_checks.SideProcess", InlineProcess)
