"""Desktop computers suspend when nobody touches them, which is how a night's run looks."""

import logging
import subprocess
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from pathlib import Path

log = logging.getLogger(__name__)

_SYSTEMD_RUNS = Path("/run/systemd/system")
_SLEEP_IS_MASKED = Path("/etc/systemd/system/sleep.target")  # a link to /dev/null, if so


@contextmanager
def staying_awake() -> Generator[None]:
    """The screen may still lock. Where nothing can be asked, the block runs all the same."""
    from wakepy import keep

    logging.getLogger("wakepy").setLevel(logging.ERROR)  # it lists every method that it tried
    with ExitStack() as stack:
        granted = stack.enter_context(keep.running(on_fail="pass")).active
        # On Linux wakepy asks the desktop session, which a service or an SSH login does not have.
        systemd_may_suspend = _SYSTEMD_RUNS.exists() and not _SLEEP_IS_MASKED.is_symlink()
        if not granted and systemd_may_suspend and not _systemd_grants(stack):
            log.warning(
                "this account may not keep the computer awake, so it could suspend in mid-run. "
                "To rule that out: sudo systemctl mask sleep.target"
            )
        yield


def _systemd_grants(stack: ExitStack) -> bool:
    """`cat` echoes only once the lock is held, and ends when its input closes, however we end."""
    command = ["systemd-inhibit", "--what=idle:sleep", "--who=csirig", "--why=Measuring", "cat"]
    try:
        cat = stack.enter_context(
            subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        )
        assert cat.stdin and cat.stdout
        cat.stdin.write(b"\n")
        return bool(cat.stdout.read(1))
    except OSError:
        return False
