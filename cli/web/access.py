"""Who may use the page. It moves machinery, and a browser will send requests for any site that asks."""

import os
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse

from ...acquisition.monitoring.rendering import render
from ...common.errors import InputError
from ...common.home import state_folder

LOOPBACK = ("127.0.0.1", "localhost", "::1")
MIN_TOKEN_LENGTH = 16
COOKIE = "csirig-token"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def token_file() -> Path:
    return state_folder() / "page-token"


def save_token(token: str) -> None:
    token_file().touch(mode=0o600)
    token_file().write_text(token, encoding="utf-8")


def token_for(host: str, on_loopback_too: bool = False) -> str | None:
    """CSIRIG_TOKEN; or, off loopback, one that is made once and kept in a private file."""
    token, source = os.environ.get("CSIRIG_TOKEN"), "CSIRIG_TOKEN"
    if not token:
        if host in LOOPBACK and not on_loopback_too:
            return None
        source = token_file()
        if not source.exists():
            save_token(secrets.token_urlsafe(18))
        token = source.read_text(encoding="utf-8").strip()
    if len(token) < MIN_TOKEN_LENGTH:
        raise InputError(f"{source}: a token needs at least {MIN_TOKEN_LENGTH} characters")
    return token


class AccessControl:
    def __init__(self, token: str | None) -> None:
        self._token = token

    async def __call__(self, request: Request, serve: Callable[[Request], Awaitable[Response]]) -> Response:
        response = self._refuse_other_sites(request) or self._ask_for_token(request) or await serve(request)
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _refuse_other_sites(self, request: Request) -> Response | None:
        headers, reads = request.headers, request.method in ("GET", "HEAD")
        host = headers.get("host", "").lower()
        try:
            # A site can point its own name at 127.0.0.1, but it cannot get the token's cookie.
            rebound = not self._token and urlsplit(f"//{host}").hostname not in LOOPBACK
        except ValueError:
            rebound = True
        if rebound:
            return PlainTextResponse("Open this page as localhost, or serve it with a token.", 403)
        foreign = headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}")
        follows_link = reads and headers.get("sec-fetch-dest") == "document"
        embedded = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not follows_link
        if foreign or embedded:
            return PlainTextResponse("Requests from other sites are refused.", 403)
        if not reads and "x-csirig" not in headers:  # no form can set a header
            return PlainTextResponse("A command needs the header X-Csirig.", 403)
        return None

    def _ask_for_token(self, request: Request) -> Response | None:
        if not self._token or request.url.path == "/style.css":
            return None
        if self._is_token(request.query_params.get("token")):
            response = RedirectResponse("/", 303)  # keeps the token out of the address bar
            response.set_cookie(COOKIE, self._token, max_age=90 * 86400, httponly=True, samesite="lax")
            return response
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._is_token(request.cookies.get(COOKIE)) or self._is_token(bearer):
            return None
        return HTMLResponse(render("sign_in.html", wrong="token" in request.query_params), 401)

    def _is_token(self, given: str | None) -> bool:
        return bool(given and self._token) and secrets.compare_digest(
            str(given).encode(), str(self._token).encode()
        )
