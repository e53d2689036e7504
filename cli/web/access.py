"""Who may use the page. It moves machinery, and a browser will send requests for any site that asks."""

import os
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from starlette.applications import Starlette
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from ...acquisition.monitoring.rendering import render
from ...common.errors import CsirigError, InputError
from ...common.home import state_folder

LOOPBACK = ("127.0.0.1", "localhost", "::1")
MIN_TOKEN_LENGTH = 16
COOKIE = "csirig-token"
MAX_FORM_BYTES = 8192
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
    token, source = os.environ.get("CSIRIG_TOKEN", "").strip(), "CSIRIG_TOKEN"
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


def guard(app: Starlette, token: str | None) -> None:
    """Adds what all of csirig's pages share: the sign-in, the style sheet, and refusals as plain text."""
    style = render("style.css")

    async def refusal(_: Request, error: Exception) -> Response:
        return PlainTextResponse(str(error), 409)

    def sign_out(_: Request) -> Response:
        response = Response()
        response.delete_cookie(COOKIE)
        return response

    app.add_exception_handler(CsirigError, refusal)
    app.add_middleware(BaseHTTPMiddleware, dispatch=_AccessControl(token))
    app.add_route("/style.css", lambda _: Response(style, media_type="text/css"))
    app.add_route("/api/sign-out", sign_out, ["POST"])


class _AccessControl:
    def __init__(self, token: str | None) -> None:
        self._token = token

    async def __call__(self, request: Request, serve: Callable[[Request], Awaitable[Response]]) -> Response:
        response = (
            self._refuse_other_sites(request)
            or await self._sign_in(request)
            or self._refuse_strangers(request)
            or await serve(request)
        )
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
        return None

    async def _sign_in(self, request: Request) -> Response | None:
        """By a link, or by the form, which is posted to the address that was asked for."""
        if not self._token or request.url.path.startswith("/api/"):
            return None
        given = request.query_params.get("token")
        if request.method == "POST":
            given = (await _form(request)).get("token", "")
        elif not given:
            return None
        # Right or wrong, it leaves the address bar. An empty one stays behind to say that it was wrong.
        accepted = self._is_token(given.strip())
        kept = [pair for pair in request.query_params.multi_items() if pair[0] != "token"]
        query = urlencode(kept if accepted else [*kept, ("token", "")])
        response = RedirectResponse(f"/{quote(request.url.path.lstrip('/'))}?{query}".rstrip("?"), 303)
        if accepted:
            response.set_cookie(COOKIE, self._token, max_age=90 * 86400, httponly=True, samesite="lax")
        return response

    def _refuse_strangers(self, request: Request) -> Response | None:
        if request.method not in ("GET", "HEAD") and "x-csirig" not in request.headers:  # no form can set it
            return PlainTextResponse("A command needs the header X-Csirig.", 403)
        if not self._token or request.url.path == "/style.css":
            return None
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._is_token(request.cookies.get(COOKIE)) or self._is_token(bearer):
            return None
        if request.url.path.startswith("/api/"):
            return PlainTextResponse("You are not signed in, so nothing was done.", 401)
        return HTMLResponse(render("sign_in.html", wrong="token" in request.query_params), 401)

    def _is_token(self, given: str | None) -> bool:
        return bool(given and self._token) and secrets.compare_digest(
            str(given).encode(), str(self._token).encode()
        )


async def _form(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_FORM_BYTES:
            return {}
    return dict(parse_qsl(body.decode(errors="replace")))
