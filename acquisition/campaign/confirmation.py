"""The earlier name of PositionCheck, until the recorder has moved."""

from ..slips.position_check import PositionCheck as Confirmation

__all__ = ["Confirmation"]
