"""Before any label: each follower rides or stands as the rig file says, and has its own user number."""

from collections.abc import Generator
from contextlib import contextmanager
from itertools import combinations

from ...common.arrays import Array
from ...labelling.curation.claims import Check
from ...labelling.evidence import Claim, Result
from ...labelling.findings import Finding
from ..engine.errors import UnusableCsiError
from ..engine.events import Event
from ..engine.instrument import Instrument
from ..engine.run import Run
from ..rig_file import RigFile
from ..stations.part import StationPart
from .listening import CAPTURES, Trial
from .which_is_which import DirectPaths, by_overlap

TRIES = 3  # as someone may walk through one
UNSEEN = "this radio hardly sees the table move, so it cannot tell whether this user moves with it"
WOULD_TELL = "A larger array in line of sight would show it"
OR_FARTHER = ", or a campaign that reaches farther than they are apart"
Checks = dict[int, Check]  # by rider


def prove_followers(run: Run, station: StationPart) -> None:
    """Raises if one is not as the rig file says. Each station may number its users in another way."""
    assert run.slots
    instrument, rig = run.instrument, run.rig
    with run.watch.phase("checking users"), _going_back(instrument):
        moves, noise = _check_moves(instrument, run.recording)
        _refuse_if_failed(rig, moves, "", station)
        places = _check_places(instrument, run.recording)
        _refuse_if_failed(rig, places, ".user", station)
    run.slots.noise[station] = CAPTURES * noise

    def claim(claim: Claim, rider: int, result: Result, detail: str) -> None:
        if not station.group or run.log.result(claim, rider) is not Result.CANNOT_TELL:  # the worst counts
            run.log.claim(claim, rider, result, detail)

    for rider, check in moves.items():
        on_time = run.log.result(Claim.FRESH, rig.table_of[rider]) is Result.PASSED
        claim(
            Claim.FRESH, rider, *((check.result, check.detail) if on_time else (Result.CANNOT_TELL, UNSEEN))
        )
    for rider, check in sorted(places.items()):
        table, result, detail = rig.table_of[rider], check.result, check.detail
        placed = run.log.result(Claim.GEOMETRY, table) is Result.PASSED or not instrument.mounts[rider].moves
        if result is Result.PASSED and not placed:
            result, detail = (
                Result.CANNOT_TELL,
                f"{detail}; but that of table {run.name_of(table)} is not known",
            )
        claim(Claim.GEOMETRY, rider, result, detail)
        run.log(Event.PROVED, f"{station.prefix}{run.name_of(rider)}: {detail}", rider)


def examine_followers(instrument: Instrument) -> Checks:
    """What a run would find. It has a table's own user too, if that could be exchanged with another."""
    riders = list(range(len(instrument.rig.riders)))
    with _going_back(instrument):
        moves, _ = _check_moves(instrument, riders)
        wrong = {rider: check for rider, check in moves.items() if check.result is not Result.PASSED}
        failed = any(check.result is Result.FAILED for check in wrong.values())
        return moves if failed else wrong | _check_places(instrument, riders)


@contextmanager
def _going_back(instrument: Instrument) -> Generator[None]:
    stood_mm = {table: instrument.fleet.target_mm[table] for table in instrument.fleet.active}
    yield
    instrument.fresh.remember(instrument.unchecked_burst(stood_mm, 1)[-1][1])


def _refuse_if_failed(rig: RigFile, checks: Checks, key: str, station: StationPart) -> None:
    for rider, check in checks.items():
        if check.result is Result.FAILED:
            raise rig.error(rig.key_of(rider) + key, station.prefix + check.detail)


def _named(rig: RigFile, rider: int) -> str:
    return f"user {rig.riders[rider].user} ({rig.riders[rider].name})"


def _check_moves(instrument: Instrument, riders: list[int]) -> tuple[Checks, Array]:
    """Whether each follower's channel follows its own table, and no other. Also gives each rider's noise."""
    rig, trials = instrument.rig, list[Trial]()
    followers = [rider for rider in riders if rider >= len(rig.tables)]
    texts = (
        "it follows no table, and its frames were new",
        "its channel follows its table, in the same frames",
    )
    checks = {rider: Check(Result.PASSED, texts[instrument.mounts[rider].moves]) for rider in followers}
    for table in instrument.fleet.active:
        mates, wrong = rig.moving_with(table), followers
        for _ in range(TRIES):
            trials.append(trial := Trial.of(instrument, table, followers))
            if copies := [rider for rider in followers if trial.copies[rider]]:
                raise UnusableCsiError(dict.fromkeys(copies, Finding.LEAKED))
            if not (
                wrong := [rider for rider in wrong if trial.follows(rider, table) is (rider not in mates)]
            ):
                break
        for rider in followers:
            if rider in wrong:
                checks[rider] = Check(Result.FAILED, _misplaced(rig, rider, table))
            elif trials[-1].follows(rider, table) is None and checks[rider].result is Result.PASSED:
                checks[rider] = Check(Result.CANNOT_TELL, UNSEEN)
    return checks, trials[-1].noise


def _misplaced(rig: RigFile, rider: int, table: int) -> str:
    name = rig.tables[table].name
    if rider in rig.moving_with(table):
        return (
            f"the channel of {_named(rig, rider)} stays as it is when table {name} moves; check its user "
            "number, that its antenna is where the rig file says, and that the station measures it anew"
        )
    return (
        f'the channel of {_named(rig, rider)} follows table {name}. If it rides on that, give on = "{name}" '
        "and its offset_mm; else check its user number, or stand it farther from the carriage"
    )


def _check_places(instrument: Instrument, riders: list[int]) -> Checks:
    checks: Checks = {}
    for table in instrument.fleet.active:
        checks |= _check_order(
            instrument, table, [r for r in instrument.rig.moving_with(table) if r in riders]
        )
    standing = [rider for rider in riders if not instrument.mounts[rider].moves]
    return checks | _check_order(instrument, instrument.fleet.active[0], standing)


def _check_order(instrument: Instrument, table: int, riders: list[int]) -> Checks:
    """Of riders that no move of a table tells apart."""
    rig, mounts = instrument.rig, instrument.mounts
    mates = riders[1:] if table in riders and not rig.station_moves else []
    overlaps = {mate: by_overlap(instrument, table, mate) for mate in mates}
    proved = {mate for mate in mates if overlaps[mate] is Result.PASSED}
    checks = {rider: _vouched(instrument, rider, overlaps.get(rider)) for rider in riders if rider != table}
    paths = DirectPaths(instrument, table, riders)
    for pair in combinations(riders, 2):
        at_one_place = len({(mounts[rider].offset_mm, mounts[rider].still_mm) for rider in pair}) == 1
        if proved.intersection(pair) or at_one_place:
            continue
        first, second = pair
        exchanged = first == table and overlaps.get(second) is Result.FAILED
        result = Result.FAILED if exchanged else paths.judge(first, second)
        both = f"{_named(rig, first)} and {_named(rig, second)}"
        if result is Result.FAILED:
            fix = "exchange their user numbers" + ", or the sign of offset_mm" * bool(mates)
            return {second: Check(result, f"{both} are each where the other should be; {fix}")}
        if result is Result.CANNOT_TELL:
            cure = WOULD_TELL + OR_FARTHER * bool(mates)
            doubt = Check(result, f"this radio cannot tell whether {both} are exchanged. {cure}")
            checks |= {rider: doubt for rider in pair if not (proved and rider == table)}
    return checks


def _vouched(instrument: Instrument, rider: int, overlap: Result | None) -> Check:
    """Whether a follower is where the rig file says, given that it has the right user number."""
    mount = instrument.mounts[rider]
    key, own = "position_mm" if mount.still_mm else "offset_mm", f"the user of {mount.stage.entry.name}"
    if overlap is Result.PASSED:
        return Check(overlap, f"moved by its offset_mm, it has the channel that {own} had there")
    unlike = f"its channel differs from that of {own} at one place" * (overlap is Result.CANNOT_TELL)
    if (accuracy_mm := mount.entry.survey_accuracy_mm) is not None:
        return Check(
            Result.PASSED,
            f"its {key} was surveyed, to {accuracy_mm:g} mm" + f", though {unlike}" * bool(unlike),
        )
    lacking = f"nothing shows that its {key} is right; measure it, and give survey_accuracy_mm"
    return Check(Result.CANNOT_TELL, f"{unlike}, so {lacking}" if unlike else lacking)
