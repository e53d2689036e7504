"""Moved to common.spreadsheet."""

from ...common.spreadsheet import METRES_BELOW

__all__ = ["METRES_BELOW"]
