"""Serving a web app from a thread."""

import socket
import sys
import threading
from collections.abc import Generator
from contextlib import contextmanager
from urllib.parse import urlencode

import uvicorn
from starlette.applications import Starlette

from ...common.errors import InputError
from .access import token_file


@contextmanager
def serving_page(app: Starlette, host: str, port: int) -> Generator[str]:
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
        app, access_log=False, log_level="warning", ws="none", timeout_graceful_shutdown=2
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


def announcement(address: str, token: str | None) -> str:
    """The token is printed only on a terminal, never into a log."""
    if not token:
        return f"the page is at {address}"
    if sys.stdout.isatty():
        return f"the page is at {address}?{urlencode({'token': token})}"
    return f"the page is at {address} (token: CSIRIG_TOKEN, or else {token_file()})"
