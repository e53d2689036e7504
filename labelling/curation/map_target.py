"""What a campaign with `grid.until_db` has asked for so far, and what the test of its channel map showed."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from ..evidence import Result
from ..records import Setup
from .claims import Check
from .wording import counted

MAP_FACT = "channel_map"


@dataclass(frozen=True)
class TableTest:
    """Of one table's map, against samples that it had not seen."""

    samples: int
    error_db: float  # their mean difference from the map, less their noise
    at_most_db: float  # with two standard errors of that mean
    drift_db: float  # how far the room and the radio wander
    bands_db: list[float | None]  # the error between each two of the first rows; None where no test fell
    last_sample_id: int  # of the table, at the time
    with_slow_drift_db: float | None = None  # `error_db` once as much time has passed again


@dataclass(frozen=True)
class MapTarget:
    until_db: float
    planned: list[int]  # samples so far, by table
    halvings: list[int]  # of each band
    # For each round that has begun, by the table's name. The last is empty until its samples are there.
    rounds: list[dict[str, TableTest]] = field(default_factory=lambda: [{}])
    last_halved: list[int] = field(default_factory=list[int])  # bands
    out_of_reach: str = ""  # why no more rows are added

    @classmethod
    def of_fact(cls, fact: dict[str, Any]) -> Self:
        rounds = [{name: TableTest(**test) for name, test in each.items()} for each in fact["rounds"]]
        return replace(cls(**fact), rounds=rounds)

    def as_fact(self) -> dict[str, Any]:
        return asdict(self)

    def grown(self, setup: Setup) -> Setup:
        """A stored setup has only the samples that the campaign began with."""
        tables = (replace(table, planned=n) for table, n in zip(setup.tables, self.planned, strict=True))
        return replace(setup, tables=tuple(tables))

    def failing(self) -> dict[str, TableTest]:
        return {name: test for name, test in self.rounds[-1].items() if test.at_most_db > self.until_db}

    @property
    def brief(self) -> str:
        """Once it has been tested."""
        tests = self.rounds[-1].values()
        error_db = max(test.error_db for test in tests)
        later_db = max(test.with_slow_drift_db or test.error_db for test in tests)
        now = f"the channel map is off by {error_db:.1f} dB, against a target of {self.until_db:g}"
        later = (
            f", and by {later_db:.1f} dB with the radio's slow drift" if later_db >= error_db + 0.1 else ""
        )
        return now + later

    def check(self, last_sample_ids: dict[str, int]) -> Check:
        """A test counts only if no sample has come since."""
        tests, target = self.rounds[-1], f"the target of {self.until_db:g} dB"
        if {name: test.last_sample_id for name, test in tests.items()} != last_sample_ids:
            return Check(Result.CANNOT_TELL, f"The map has not yet been tested against {target}.")
        name, worst = max(tests.items(), key=lambda each: each[1].at_most_db)
        where = f"On the worst table, {name}, it" if len(tests) > 1 else "It"
        found = (
            f"{where} differs by {worst.error_db:.1f} dB, or at most {worst.at_most_db:.1f}, "
            f"from {counted(worst.samples, 'sample')} that it had not seen."
        )
        if not self.failing():
            return Check(Result.PASSED, f"The map meets {target}. {found}")
        return Check(Result.FAILED, f"The map misses {target}. {found} {self.out_of_reach}".strip())
