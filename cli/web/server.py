"""`csirig serve`: the page in a thread, and the queue in the main one."""

import logging
import os
import signal
import sys
import threading
from pathlib import Path

from ...acquisition.monitoring.alerts import ServiceAlerts, check_channels, load_channels
from ...acquisition.queue.jobs import JobQueue, only_server
from ...acquisition.queue.scheduler import Scheduler
from .access import token_for
from .app import make_app
from .listening import announcement, serving_page

log = logging.getLogger(__name__)


def serve(host: str, port: int, with_token: bool = False, log_file: Path | None = None) -> None:
    if log_file:
        _append_output_to(log_file)
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s  %(message)s", datefmt="%a %H:%M:%S", stream=sys.stdout
    )
    queue, token, channels = JobQueue(), token_for(host, with_token), load_channels()
    check_channels(channels)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda _number, _frame: stop.set())
    with (
        only_server(),
        serving_page(make_app(queue, token), host, port) as address,
        ServiceAlerts(channels) as alerts,
    ):
        log.info("%s", announcement(address, token))
        if not channels.urls:
            log.info("no alerts are set up; see `csirig alerts set --help`")
        Scheduler(queue, alerts).run(stop)


def _append_output_to(path: Path) -> None:
    """By descriptor, so that the jobs' processes write there too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    sys.stdout = sys.stderr = os.fdopen(1, "w", buffering=1, encoding="utf-8", closefd=False)
