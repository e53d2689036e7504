"""The explorer's addresses. They only read."""

import signal
import threading
import time
from importlib import resources
from typing import Annotated

from fastapi import FastAPI, Query, Response
from fastapi.responses import HTMLResponse, JSONResponse
from threadpoolctl import threadpool_limits

from ...acquisition.explorer.exploration import Exploration
from .access import guarded_app, token_for
from .listening import announcement, serving_page

MEDIA_TYPES = {"js": "text/javascript", "css": "text/css"}
BYTES = "application/octet-stream"


def explorer_app(explored: Exploration, token: str | None) -> FastAPI:
    folder = resources.files(__name__.rpartition(".")[0]).joinpath("static/explorer")
    files, page = {file.name: file.read_bytes() for file in folder.iterdir()}, explored.page()

    def static(name: str) -> Response:
        if name not in files:
            return Response(status_code=404)
        return Response(files[name], media_type=MEDIA_TYPES[name.rpartition(".")[2]])

    def values(layer: str, start: int, stop: int, mark: Annotated[tuple[int, ...], Query()] = ()) -> Response:
        began_s, found = time.thread_time(), explored.values(layer, start, stop, mark)
        timing = f"work;dur={1000 * (time.thread_time() - began_s):.1f}"  # the page sizes its requests by it
        return Response(found, media_type=BYTES, headers={"Server-Timing": timing})

    def sample(place: int, turn: int = 0) -> Response:
        return JSONResponse(explored.sample(place, turn))

    def angles(row: int, panel: int = 0) -> Response:
        return JSONResponse(explored.angles(row, panel))

    app = guarded_app(token)
    app.get("/")(lambda: HTMLResponse(page))
    app.get("/explorer/{name}")(static)
    app.get("/api/places")(lambda: Response(explored.columns(), media_type=BYTES))
    app.get("/api/judgement")(lambda: JSONResponse(explored.judgement))
    app.get("/api/values")(values)
    app.get("/api/sample")(sample)
    app.get("/api/angles")(angles)
    return app


def serve_explorer(explored: Exploration, host: str, port: int, with_token: bool) -> None:
    token, stop = token_for(host, with_token), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda _number, _frame: stop.set())
    # Requests run side by side. BLAS's own threads spin while they wait, and would take their cores.
    with threadpool_limits(1, "blas"), serving_page(explorer_app(explored, token), host, port) as address:
        print(f"{explored.setup.name}: {announcement(address, token)}\nCtrl+C ends it.", flush=True)
        while not stop.wait(0.5):  # Windows delivers no signal to an endless wait
            pass
