"""Drivers by name: the built-in ones, and those that other packages register as entry points."""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

from ..common.errors import InputError
from .radio import Station, StationLink
from .table import Table, TableLink
from .trackers.tracker import Tracker, TrackerLink


def _plugged_in(group: str, name: str, key: str, built_in: str) -> Callable[[Any], Any]:
    installed = entry_points(group=group)
    if name not in installed.names:
        known = ", ".join([built_in, *sorted(installed.names)])
        raise InputError(
            f"{key}: no driver {name!r}; install its package beside csirig, or use one of: {known}"
        )
    try:
        return installed[name].load()
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{key}: the driver {name!r} does not load ({error}); reinstall its package"
        ) from error


def open_table(link: TableLink) -> Table:
    """The table's driver, not yet connected."""
    if link.driver.lower() == "grbl":
        from .grbl.table import GrblTable

        return GrblTable(link)
    return _plugged_in("csirig.tables", link.driver, f"table {link.name}: driver", "grbl")(link)


def open_station(link: StationLink) -> Station:
    """The station's driver, not yet connected."""
    if link.driver.lower() == "zeromq":
        from .station.client import ZmqStation

        return ZmqStation(link)
    return _plugged_in("csirig.stations", link.driver, "station.driver", "zeromq")(link)


def open_tracker(link: TrackerLink) -> Tracker:
    """The tracker's driver, not yet connected."""
    if link.driver.lower() == "vrpn":
        from .trackers.client import VrpnTracker

        return VrpnTracker(link)
    return _plugged_in("csirig.trackers", link.driver, "tracker.driver", "vrpn")(link)
