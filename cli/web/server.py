"""`csirig serve`: the page in a thread, and the queue in the main one."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from ...acquisition.monitoring.alerts import ServiceAlerts, check_channels, load_channels
from ...acquisition.queue.jobs import JobQueue, only_server
from ...acquisition.queue.scheduler import Scheduler
from ...common.errors import InputError
from .access import token_file, token_for
from .app import make_app

log = logging.getLogger(__name__)


@contextmanager
def serving_page(queue: JobQueue, host: str, port: int, token: str | None) -> Generator[str]:
    """Gives its address."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}, port {port}: {error.strerror}; try another --port"
        ) from error
    # An access log would hold the token.
    config = uvicorn.Config(
        make_app(queue, token), access_log=False, log_level="warning", timeout_graceful_shutdown=2
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="page", daemon=True)
    name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    with listener:
        thread.start()
        try:
            yield f"http://{name}:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join(10)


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
    with only_server(), serving_page(queue, host, port, token) as address, ServiceAlerts(channels) as alerts:
        if token and sys.stdout.isatty():
            log.info("the page is at %s?token=%s", address, token)
        else:
            log.info(
                "the page is at %s%s",
                address,
                f" (token: CSIRIG_TOKEN, or else {token_file()})" if token else "",
            )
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
