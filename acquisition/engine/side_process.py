"""A worker in a process of its own. Slow or dead, it never holds up the thread that records."""

from concurrent.futures import Future
from typing import Any

from ...common.child_process import ONE_THREAD, ChildProcess


class SideProcess:
    """Builds `module.name(*arguments)` there when it is first needed, and calls its `step` method."""

    def __init__(self, module: str, name: str, *arguments: object) -> None:
        self._factory, self._arguments = f"{module}:{name}", arguments
        self._child: ChildProcess | None = None

    def step(self, *arguments: object) -> Future[Any]:
        self._child = self._child or ChildProcess(
            self._factory, *self._arguments, low_priority=True, environment=ONE_THREAD
        )
        return self._child.call("step", *arguments)

    def close(self) -> None:
        """Ends the process at once. A later `step` starts a new one."""
        if self._child:
            self._child.close()
        self._child = None
