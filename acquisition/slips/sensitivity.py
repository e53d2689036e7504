"""How finely a run must check each table, whether the rig can, and what the dataset then says of it."""

import math

from ...common.errors import InputError
from ...labelling.dsp.local_fit import wavelength_mm
from ...labelling.evidence import Claim, Result
from ..engine.run import Run
from ..planning.campaign_file import MOST_SLIP_MM
from .by_homing import HomingGauge
from .by_limit_switch import SwitchGauge
from .by_tracker import TrackerGauge
from .forecast import BETTER_RADIO, FIT_ENCODER, FIT_SWITCHES
from .references import References

LEAST_SHARE = 0.6  # of checks.slip_mm that is left for slips, whatever else a label may be off by
MARGIN = 1.5  # on the figure to paste, as the room will drift further from the baseline
NEIGHBOUR_WAVELENGTHS = 0.05  # up to this step, a point's neighbours show a slip that is soon undone
NEIGHBOUR_SIGMA_MM = 0.3  # if one visit to a reference point is at least this good
PASSING_ERRORS = [
    "slips that cancel between two checks",
    "a cable that pulls the antenna aside at some points",
]
REPLAYED = "Replayed CSI does not follow the tables, so only the controllers' counters were read."


class Sensitivity:
    def __init__(
        self,
        run: Run,
        switches: SwitchGauge,
        homing: HomingGauge,
        tracker: TrackerGauge,
        backlash_mm: dict[int, float],
        in_flight_mm: float,
    ) -> None:
        """`backlash_mm` and `in_flight_mm` are what else a label may be off by."""
        self._run, self._switches, self._homing, self._tracker = run, switches, homing, tracker
        self._backlash_mm, self._in_flight_mm = backlash_mm, in_flight_mm
        self._stated_mm: dict[str, float | None] = run.store.fact("slip_sensitivity_mm") or {}
        self._noted: dict[int, bool] = {}

    def limit_mm(self, table: int) -> float:
        """The slip that a check must rule out."""
        whole_mm = self._run.checks.limit_mm
        left = whole_mm**2 - self._in_flight_mm**2 - self._backlash_mm[table] ** 2
        return math.sqrt(max(left, (LEAST_SHARE * whole_mm) ** 2))

    def uncertainty_mm(self, table: int, slip_mm: float) -> float:
        return math.hypot(slip_mm, self._backlash_mm[table])

    def has_switch_gauge(self, table: int) -> bool:
        return self._switches.serves(table)

    def refuse_unless_able(self, references: References) -> None:
        """Before anything is recorded."""
        run = self._run
        if run.checks.unchecked:
            return
        if untried := [
            table
            for table in run.fleet.active
            if self._finest_mm(table, references) > self.limit_mm(table) and not run.fleet.manual(table)
        ]:
            self._homing.measure(untried)
        unable = [
            table
            for table in run.fleet.active
            if self._finest_mm(table, references) > self.limit_mm(table)
            or self._backlash_mm[table] > 0.95 * run.checks.limit_mm
        ]
        if unable:
            raise InputError(f"this rig {self.shortfall(unable, references)}")

    def shortfall(self, tables: list[int], references: References) -> str:
        """What the rig cannot show, each fix, and the line that accepts less. To follow a subject."""
        run, asked_mm = self._run, self._run.checks.limit_mm
        shown_mm = {table: self._finest_mm(table, references) for table in tables}
        needed_mm = max(
            math.hypot(max(shown_mm[table], asked_mm), self._backlash_mm[table], self._in_flight_mm)
            for table in tables
        )
        lines = [f"cannot show that its labels are within checks.slip_mm = {asked_mm:g}."]
        for table in tables:
            slips = "no slip" if math.isinf(shown_mm[table]) else f"slips from {shown_mm[table]:.2g} mm"
            lines.append(f"Table {run.name_of(table)} can show {slips}{self._why(table)}.")
        lines.append("Any of these helps:")
        lines += [f"  - {fix}" for fix in self._fixes(tables)]
        pasted = f"{_round_up(MARGIN * needed_mm):g}" if MARGIN * needed_mm < MOST_SLIP_MM else '"unchecked"'
        carried = "no uncertainty" if "unchecked" in pasted else "an uncertainty of up to that"
        lines.append(f"Or accept less, with labels that state {carried}. Under [checks], write:")
        return "\n".join([*lines, f"  slip_mm = {pasted}"])

    def note_confirmed(self, table: int, references: References, same_room: bool) -> None:
        """Records the table's claims, and the largest slip that a check of it could have missed."""
        run, name = self._run, self._run.name_of(table)
        if table not in self._noted:
            self._claim_position(table, references)
            earlier_mm = self._stated_mm.get(name, 0)
            unknown = run.checks.unchecked or earlier_mm is None
            self._stated_mm[name] = None if unknown else max(run.checks.limit_mm, earlier_mm or 0)
            run.store.set_fact("slip_sensitivity_mm", self._stated_mm)
        if self._noted.get(table, True) and self._noted.get(table) != same_room:
            self._noted[table] = same_room
            self._claim_room(table, references, same_room)

    def _claim_position(self, table: int, references: References) -> None:
        run = self._run
        if run.checks.unchecked:
            detail = 'checks.slip_mm is "unchecked", so labels rest on the controller\'s counter.'
            return run.store.record_claim(Claim.POSITION, table, Result.CANNOT_TELL, detail)
        limit_mm = self.limit_mm(table)
        means = {
            "reference points": references.finest_mm(table) <= limit_mm,
            "a tracker": self._tracker.finest_mm(table) <= limit_mm,
            "limit switches": self._switches.serves(table),
            "the CSI across homing": self._homing.finest_mm.get(table, math.inf) <= limit_mm,
        }
        used = " and ".join(name for name, able in means.items() if able) or "reference points"
        detail = f"A net slip of {run.checks.limit_mm:g} mm is ruled out, by {used}."
        unchecked = [] if self.neighbours_tell(table, references) else PASSING_ERRORS
        return run.store.record_claim(Claim.POSITION, table, Result.PASSED, detail, unchecked=unchecked)

    def _claim_room(self, table: int, references: References, same_room: bool) -> None:
        store = self._run.store
        if same_room:
            detail = "Reference points showed no step in the room or the radio's phases."
            # In a walk-through, people are what is measured.
            seen = self.neighbours_tell(table, references) or store.setup.kind != "grid"
            unchecked = [] if seen else ["a person who comes and goes between two checks"]
            return store.record_claim(Claim.SAME_ROOM, table, Result.PASSED, detail, unchecked=unchecked)
        detail = "The room differed from the baseline at a check."
        if not references.sees_room:
            share = min(references.room_limit, 1)
            detail = (
                f"On this rig the room's drift hides a change of under {share:.2%} of the CSI's power. "
                "A distant door could have opened unnoticed."
            )
        return store.record_claim(Claim.SAME_ROOM, table, Result.CANNOT_TELL, detail)

    def neighbours_tell(self, table: int, references: References) -> bool:
        """Whether what comes and goes between two checks would show against the samples around it."""
        run = self._run
        step_mm = run.store.setup.step_mm or math.inf
        return (
            step_mm <= NEIGHBOUR_WAVELENGTHS * wavelength_mm(run.rig.station.carrier_hz)
            and references.usual_sigma_mm(table) <= NEIGHBOUR_SIGMA_MM
            and not references.few_antennas
        )

    def _finest_mm(self, table: int, references: References) -> float:
        by_switches_mm = self._switches.finest_mm(table)
        by_homing_mm = self._homing.finest_mm.get(table, math.inf)
        return min(references.finest_mm(table), by_switches_mm, by_homing_mm, self._tracker.finest_mm(table))

    def _why(self, table: int) -> str:
        if self._switches.serves(table):
            why = ""
        elif self._run.fleet.manual(table):
            why = ": it has no limit switches, and the CSI shows no more"
        else:
            why = ": its limit switches cannot be touched, and the CSI shows no more"
        if (backlash_mm := self._backlash_mm[table]) > self._run.checks.limit_mm / 2:
            why += "; its backlash is " + (
                f"known to {backlash_mm:.2g} mm" if backlash_mm < math.inf else "unknown"
            )
        return why

    def _fixes(self, tables: list[int]) -> list[str]:
        run = self._run
        fixes = {
            FIT_SWITCHES: any(map(run.fleet.manual, tables)),
            FIT_ENCODER: any(
                not run.fleet.manual(table) and not self._switches.serves(table) for table in tables
            ),
            "backlash_mm in the rig file, measured with a dial gauge": any(
                self._backlash_mm[table] > run.checks.limit_mm / 2 for table in tables
            ),
            "a shorter arm, on which the same angle is fewer mm": any(
                run.fleet.stages[table].mm_per_deg > 1 for table in tables
            ),
            BETTER_RADIO: True,
            "a tracker that watches the table (docs/live-tracking.md), or csirig import --trajectory": True,
        }
        return [fix for fix, applies in fixes.items() if applies]


def _round_up(value: float) -> float:
    """To two digits."""
    unit = 10 ** (math.floor(math.log10(value)) - 1)
    return round(math.ceil(value / unit) * unit, 3)
