"""Whether a run will be able to check the tables' geometry, said beforehand from the rig file."""

from ..rig_file import RigFile
from ..stage import Stage, stages
from .evidence import MANY_ANTENNAS, why_no_direct_path
from .parts import parts_of, why_untestable

SURVEY = "Otherwise the dataset calls it unchecked, unless you survey the table (`csirig survey`)"


def forecast_geometry(rig: RigFile) -> list[str]:
    """One line for each set of tables that will fare alike."""
    names: dict[str, list[str]] = {}
    for stage in stages(rig):
        names.setdefault(_forecast(rig, stage), []).append(stage.entry.name)
    return [f"{', '.join(alike)}: {text}" for text, alike in names.items()]


def _forecast(rig: RigFile, stage: Stage) -> str:
    """How much the radio shows depends on the room and the user's clock, so the run has to find out."""
    table, parts = stage.entry, parts_of(stage)
    if table.survey_accuracy_mm is not None:
        return f"surveyed, to {table.survey_accuracy_mm:g} mm; the radio will test that nothing has changed"
    if reason := why_no_direct_path(rig.array) or why_untestable(parts[-1]):
        return f"will stay unchecked unless you survey the table (`csirig survey`), since {reason}"
    needs = "a line of sight"
    if len(rig.array.positions_mm()) < MANY_ANTENNAS or rig.station.clock_groups == "each":
        needs += " and a phase-locked user"
    sought = ", and for ".join(part.mistakes[0].SOUGHT for part in parts)
    return f"will be tested by radio for {sought}, which needs {needs}. {SURVEY}"
