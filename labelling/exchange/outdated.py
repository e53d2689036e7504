"""Datasets that an earlier csirig imported wrongly. They still open, and their users must be told."""

from ..records import Setup

# By the scene's `imported_from`. Imports that are right name their format otherwise.
FAULTS = {
    "espargos": (
        "An earlier csirig imported this ESPARGOS data with the two halves of its band exchanged, without "
        "the antennas' signal levels (rssi), and with any foreign transmitters. Import it again."
    ),
    "dichasus": (
        "An earlier csirig imported this DICHASUS data without checking for moments when the tachymeter had "
        "lost its target, so some labels may be wrong. Import it again."
    ),
}


def import_fault(setup: Setup) -> str | None:
    """What is wrong with it and what to do, if an earlier release made this import or its source."""
    return FAULTS.get(str(setup.scene.get("imported_from")))
