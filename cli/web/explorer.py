"""The explorer's addresses. They only read. They use Starlette alone, as FastAPI is slow to load."""

import signal
import threading
import time
from importlib import resources

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from threadpoolctl import threadpool_limits

from ...acquisition.explorer.exploration import Exploration
from ...common.errors import InputError
from .access import guard, token_for
from .listening import announcement, serving_page

MEDIA_TYPES = {"js": "text/javascript", "css": "text/css"}
BYTES = "application/octet-stream"


def _numbers(request: Request, name: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, request.query_params.getlist(name)))
    except ValueError as error:
        raise InputError(f"{name} must be a whole number") from error


def _number(request: Request, name: str) -> int:
    """0 unless it is given."""
    return (*_numbers(request, name), 0)[0]


def explorer_app(explored: Exploration, token: str | None) -> Starlette:
    folder = resources.files(__name__.rpartition(".")[0]).joinpath("static/explorer")
    files, page = {file.name: file.read_bytes() for file in folder.iterdir()}, explored.page()

    def front(_: Request) -> Response:
        return HTMLResponse(page)

    def places(_: Request) -> Response:
        return Response(explored.columns(), media_type=BYTES)

    def judgement(_: Request) -> Response:
        return JSONResponse(explored.judgement)

    async def static(request: Request) -> Response:
        if (name := request.path_params["name"]) not in files:
            return Response(status_code=404)
        return Response(files[name], media_type=MEDIA_TYPES[name.rpartition(".")[2]])

    def values(request: Request) -> Response:
        layer, began_s = request.query_params.get("layer", ""), time.perf_counter()
        start, stop, marks = _number(request, "start"), _number(request, "stop"), _numbers(request, "mark")
        found = explored.values(layer, start, stop, marks)
        timing = f"work;dur={1000 * (time.perf_counter() - began_s):.1f}"  # the page sizes its requests by it
        return Response(found, media_type=BYTES, headers={"Server-Timing": timing})

    def sample(request: Request) -> Response:
        return JSONResponse(explored.sample(_number(request, "place"), _number(request, "turn")))

    def angles(request: Request) -> Response:
        return JSONResponse(explored.angles(_number(request, "row"), _number(request, "panel")))

    app = Starlette(
        routes=[
            Route("/", front),
            Route("/explorer/{name}", static),
            Route("/api/places", places),
            Route("/api/judgement", judgement),
            Route("/api/values", values),
            Route("/api/sample", sample),
            Route("/api/angles", angles),
        ]
    )
    guard(app, token)
    return app


def serve_explorer(explored: Exploration, host: str, port: int, with_token: bool) -> None:
    token, stop = token_for(host, with_token), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda _number, _frame: stop.set())
    # Requests run side by side. BLAS's own threads spin while they wait, and would take their cores.
    with threadpool_limits(1, "blas"), serving_page(explorer_app(explored, token), host, port) as address:
        print(f"{explored.setup.name}: {announcement(address, token)}\nCtrl+C ends it.", flush=True)
        explored.prepare()
        while not stop.wait(0.5):  # Windows delivers no signal to an endless wait
            pass
