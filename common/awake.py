"""Desktop computers suspend when nobody touches them, which is how a night's run looks."""

import subprocess
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_SYSTEMD_RUNS = Path("/run/systemd/system")


@contextmanager
def staying_awake() -> Generator[None]:
    """The screen may still lock. Where nothing can be asked, as on a server, the block runs all the same."""
    from wakepy import keep

    with ExitStack() as stack:
        stack.enter_context(keep.running(on_fail="pass"))
        # On Linux wakepy asks the desktop session, which a service or an SSH login does not have.
        if _SYSTEMD_RUNS.exists():
            command = ["systemd-inhibit", "--what=idle:sleep", "--who=csirig", "--why=Measuring", "cat"]
            with suppress(OSError):  # `cat` ends when its input closes, however we end
                stack.enter_context(
                    subprocess.Popen(
                        command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
                    )
                )
        yield
