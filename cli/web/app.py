"""The page's addresses."""

from dataclasses import asdict
from importlib import resources
from typing import Literal

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse

from ...acquisition.engine import control
from ...acquisition.live_page.views import LiveViews
from ...acquisition.monitoring.rendering import render
from ...acquisition.monitoring.report import report_html
from ...acquisition.queue.jobs import JobQueue
from ...acquisition.queue.steering import steer
from .access import guard

REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"


def make_app(queue: JobQueue, token: str | None) -> FastAPI:
    views = LiveViews(queue)
    static = resources.files(__name__.rpartition(".")[0]).joinpath("static")
    script, style = static.joinpath("page.js").read_bytes(), static.joinpath("page.css").read_bytes()

    def page(run: str = "") -> Response:
        view = views.view(run, hurried=True)
        if view.run != run:  # so that the page stays on this run, even when it is reloaded
            return RedirectResponse(f"/?run={view.run}", 303)
        return HTMLResponse(render("page.html", **asdict(view), signed_in=bool(token)))

    def panels(run: str = "", drawn: str = "") -> Response:
        return JSONResponse(asdict(views.view(run, drawn)))

    def report(run: str) -> Response:
        html = report_html(views.find(run).folder)
        return HTMLResponse(html, headers={"Content-Security-Policy": REPORT_POLICY})

    def steer_run(run: str, what: control.Request) -> None:
        steer(views.find(run).folder, what)

    def forget_run(run: str) -> None:
        views.forget(run)

    def steer_job(job_id: int, what: Literal["hold", "release", "cancel"]) -> None:
        {"hold": queue.hold, "release": queue.release, "cancel": queue.cancel}[what](job_id)

    def move_job(job_id: int, position: int) -> None:
        queue.move(job_id, position)

    app = FastAPI(openapi_url=None)
    guard(app, token)
    app.get("/")(page)
    app.get("/page.js")(lambda: Response(script, media_type="text/javascript"))
    app.get("/page.css")(lambda: Response(style, media_type="text/css"))
    app.get("/report/{run}")(report)
    app.get("/api/panels")(panels)
    app.post("/api/runs/{run}/forget")(forget_run)
    app.post("/api/runs/{run}/{what}")(steer_run)
    app.post("/api/jobs/{job_id}/move/{position}")(move_job)
    app.post("/api/jobs/{job_id}/{what}")(steer_job)
    return app
