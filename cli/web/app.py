"""The page's addresses."""

from dataclasses import asdict
from importlib import resources
from typing import Literal

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse, JSONResponse

from ...acquisition.engine import control
from ...acquisition.live_page import LiveViews
from ...acquisition.monitoring.rendering import render
from ...acquisition.monitoring.report import report_html
from ...acquisition.queue.jobs import JobQueue
from ...acquisition.queue.steering import steer
from .access import guarded_app

REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"


def make_app(queue: JobQueue, token: str | None) -> FastAPI:
    views = LiveViews(queue)
    script = resources.files(__name__.rpartition(".")[0]).joinpath("static/page.js").read_bytes()
    views.view()  # compiles the templates before anyone waits for them

    def page(run: str = "") -> Response:
        return HTMLResponse(render("page.html", **asdict(views.view(run))))

    def panels(run: str = "", drawn: str = "") -> Response:
        return JSONResponse(asdict(views.view(run, drawn)))

    def report(run: str) -> Response:
        return HTMLResponse(
            report_html(views.folder(run)), headers={"Content-Security-Policy": REPORT_POLICY}
        )

    def steer_run(run: str, what: control.Request) -> None:
        steer(views.folder(run), what)

    def steer_job(job_id: int, what: Literal["hold", "release", "cancel"]) -> None:
        {"hold": queue.hold, "release": queue.release, "cancel": queue.cancel}[what](job_id)

    app = guarded_app(token)
    app.get("/")(page)
    app.get("/page.js")(lambda: Response(script, media_type="text/javascript"))
    app.get("/report/{run}")(report)
    app.get("/api/panels")(panels)
    app.post("/api/runs/{run}/{what}")(steer_run)
    app.post("/api/jobs/{job_id}/{what}")(steer_job)
    return app
