"""The kinds of event that a run stores."""

from enum import StrEnum


class Event(StrEnum):
    STARTED = "started"
    WARMED_UP = "warmed-up"
    PROVED = "proved"  # each table carries the user that the rig file says
    SURVEYED = "surveyed"
    HOMED = "homed"
    TABLE_FAULT = "table-fault"
    TABLE_LOST = "table-lost"
    STATION_FAULT = "station-fault"
    STATION_BACK = "station-back"  # one of several, after it was away
    TRACKED = "tracked"  # what a live tracker showed: its latency, or its gaps
    WORKER_FAULT = "worker-fault"  # the validator or the auditor died
    HOOK_FAULT = "hook-fault"
    CLOCK_STEPPED = "clock-stepped"  # the computer's
    SLIP = "slip"
    RETAKE = "retake"  # provisional samples that a slip or a disturbance spoilt
    DISTURBANCE = "disturbance"
    ROOM_CHANGED = "room-changed"
    AUDIT = "audit"
    ODDITY = "oddity"
    TAKEN = "taken"  # a session's scenario
    MARK = "mark"
    PAUSED = "paused"
    RESUMED = "resumed"
    SAFETY_STOP = "safety-stop"
    FAILED = "failed"
    ENDED = "ended"  # details: state
