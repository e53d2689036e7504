"""Taking back a station that was away."""

from ...common.errors import DeviceError
from ..engine.events import Event
from ..engine.run import Run


def is_returning(run: Run) -> bool:
    """Whether recording should break off, so that a station can be checked and taken back."""
    return bool(run.hardware.group and run.hardware.group.returning())


def take_back(run: Run, *, rested: bool = True) -> bool:
    """Whether any station has come back. One that restarted, or missed an epoch's start, gets a new one."""
    if not (group := run.hardware.group) or not (back := group.returning(rested=rested)):
        return False
    numbers = {member: group.members.index(member) for member in back}
    renewed = [n for member, n in numbers.items() if member.restarted or n in run.log.missed_an_epoch]
    for member in back:
        run.log(Event.STATION_BACK, f"station {member.name} is back{', after a restart' * member.restarted}")
        group.take_back(member)
    run.hardware.radio = group.facts
    if renewed:
        run.start_epoch("radio-restarted", renewed)
    return True


def await_any(run: Run) -> bool:
    """Waits for a station to come back, for as long as the run waits for any device."""
    with run.watch.phase("recovering"):
        return any(take_back(run, rested=False) for _ in run.instrument.attempts(run.checks.recovery_s))


def require_a_station(run: Run) -> None:
    """After a capture that no station answered."""
    if not run.instrument.stations_in_use and not await_any(run):
        raise DeviceError(
            f"no station came back within {run.checks.recovery_s:g} s. {causes_of_absence(run)}"
        )


def causes_of_absence(run: Run) -> str:
    members = run.hardware.group.members if run.hardware.group else []
    return "; ".join(f"station {member.name} is away: {member.away}" for member in members if member.away)
