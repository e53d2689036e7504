"""When each queued job should finish, by playing the server's rule forward."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from .jobs import Job
from .windows import Timetable

NIGHT_OVERHEAD_S = 300  # homing, warm-up and references before a later night's first sample
MAX_NIGHTS = 366


@dataclass(frozen=True)
class Forecast:
    starts_s: float
    last_night_s: float  # when its last stretch begins
    finishes_s: float
    nights: int


def forecast(jobs: Sequence[Job], now_s: float) -> dict[int, Forecast]:
    """By job id. Held jobs, and those that need more than MAX_NIGHTS, have none."""
    due = [job for job in jobs if job.state in ("waiting", "running") and not job.recorded]
    found: dict[int, Forecast] = {}
    for rig_name in {job.rig_name for job in due}:
        found |= _forecast_rig([job for job in due if job.rig_name == rig_name], now_s)
    return found


def _forecast_rig(jobs: list[Job], now_s: float) -> dict[int, Forecast]:
    span_at = cache(Timetable.span_at)  # most jobs share one timetable
    left_s = {job.id: job.duration_s * (1 - job.measured) for job in jobs}
    begun: dict[int, list[float]] = {job.id: [] for job in jobs}
    spans = {job.id: span_at(job.timetable, max(now_s, job.start_s)) for job in jobs}
    found: dict[int, Forecast] = {}
    clock_s = now_s
    while jobs:
        for job in jobs:
            if spans[job.id][1] <= clock_s:
                spans[job.id] = span_at(job.timetable, clock_s)
        job = min(
            jobs,
            key=lambda j: (max(spans[j.id][0], clock_s), j.state != "running" or clock_s > now_s, j.turn),
        )
        opens_s, closes_s = max(spans[job.id][0], clock_s), spans[job.id][1]
        if closes_s - opens_s < job.shortest_night_s:
            spans[job.id] = span_at(job.timetable, closes_s)
            continue
        nights = begun[job.id]
        needed_s = left_s[job.id] + (NIGHT_OVERHEAD_S if nights else 0)
        nights.append(opens_s)
        clock_s = min(closes_s, opens_s + needed_s)
        left_s[job.id] = min(left_s[job.id], opens_s + needed_s - clock_s)
        if opens_s + needed_s <= closes_s:
            found[job.id] = Forecast(nights[0], opens_s, clock_s, len(nights))
        if job.id in found or len(nights) >= MAX_NIGHTS:
            jobs.remove(job)
    return found


def in_words(job: Job, expected: Forecast) -> str:
    finish = job.timetable.stamp(expected.finishes_s)
    if math.isinf(job.timetable.span_at(expected.last_night_s)[1]):
        return f"should finish about {finish}"
    night = datetime.fromtimestamp(expected.last_night_s, job.timetable.zone)
    count = "" if expected.nights == 1 else f", after {expected.nights} nights"
    if night.hour < 12:  # the small hours, or a window by day: its date is that of the finish
        return f"should finish about {finish}{count}"
    return f"should finish in the night of {night:%a %d %b}, about {finish}{count}"
