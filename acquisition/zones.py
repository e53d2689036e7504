"""Boxes on a table as files give them: areas to measure, and keep-out zones."""

from typing import Annotated, Any, cast

from pydantic import AfterValidator, BeforeValidator

from ..common.arrays import XY, Place
from ..common.settings import Settings

MAX_ZONES = 50
Corners = tuple[Place, Place]  # the lowest and the highest
HOW_TO_WRITE = {
    1: "[[x_min], [x_max]]",
    2: "[[x_min, y_min], [x_max, y_max]]",
    3: "[[x_min, y_min, z_min], [x_max, y_max, z_max]]",
}


def as_list(given: Any) -> Any:
    """One number may stand without its brackets."""
    return cast(Any, given) if isinstance(given, list | tuple) else [given]


def _ordered(corners: Corners) -> Corners:
    low, high = corners
    if len(low) != len(high) or len(low) not in HOW_TO_WRITE:
        raise ValueError("give both corners one number for each of the table's linear axes")
    if any(a > b for a, b in zip(low, high, strict=True)):
        raise ValueError(f"write {HOW_TO_WRITE[len(low)]}")
    return corners


_Corner = Annotated[Place, BeforeValidator(as_list)]
Area = Annotated[tuple[XY, XY], AfterValidator(_ordered)]
Box = Annotated[tuple[_Corner, _Corner], AfterValidator(_ordered)]


class Zone(Settings):
    """A keep-out zone: a box that the carriage never enters, nor a turntable's arm on it."""

    area_mm: Box  # table coordinates, edges included; on a gantry, x and y alone cover all heights

    def for_carriage(self, radius_mm: float) -> Corners:
        """Wider in x and y by the reach of a turntable's arm, so that it holds at every angle."""
        low, high = (
            tuple(mm + sign * radius_mm * (axis < 2) for axis, mm in enumerate(corner))
            for sign, corner in zip((-1, 1), self.area_mm, strict=True)
        )
        return low, high

    def misfit(self, travel_mm: Place) -> str | None:
        """Why it is not written for a table with these linear axes, if it is not."""
        given, axes = len(self.area_mm[0]), len(travel_mm)
        if not axes:
            return "cannot guard a turntable that stays in one place; shorten its travel_deg"
        if given not in (axes, min(axes, 2)):
            return f"does not fit travel_mm = {list(travel_mm)}; write {HOW_TO_WRITE[axes]}"
        return None

    def problem(self, travel_mm: Place, radius_mm: float) -> str | None:
        """Why a rig file may not have it, if it may not."""
        if misfit := self.misfit(travel_mm):
            return misfit
        low, high = self.for_carriage(radius_mm)
        if any(a > travel or b < 0 for a, b, travel in zip(low, high, travel_mm, strict=False)):
            return (
                "lies outside travel_mm, so it protects nothing; give it in the table's coordinates, not the "
                "room's"
            )
        return covers_home(radius_mm, travel_mm) if max(low) <= 0 else None


def covers_home(radius_mm: float, travel_mm: Place) -> str:
    """The end of a message about such a zone."""
    swing = f", once the arm's {radius_mm:g} mm are added all round" * bool(radius_mm)
    return f"covers ({', '.join('0' * len(travel_mm))}), where homing ends{swing}; keep that corner free"
