"""Is this table in place, and what next?

A controller counts the steps that it sent, not where its carriage is. So samples stay provisional until a
check shows that the table was in place. A check goes from the cheapest evidence to the dearest: reference
points, then limit switches, then a homing. This file is all of that policy, for stepping, flying and
walk-throughs alike. It does no I/O; `position_check.py` carries out what it decides.

To change the policy, change `RULES` or `is_possible`. Each rule lists actions in the order in which they are
preferred, and its last is always possible. Any action that asks for more evidence uses something up (a
reference point, patience, a slip in a row), so every check ends.
"""

from dataclasses import dataclass
from enum import Enum, auto

MOST_SLIPS = 5  # in a row on one table: a cable is snagged, or a belt is loose


class CheckState(Enum):
    VISITED = auto()  # the evidence is the CSI at reference points
    MEASURED = auto()  # the evidence is from the limit switches, or from across a homing
    HOMED = auto()  # as VISITED, but homing has put the table in place, and erased any slip
    DONE = auto()


class Observation(Enum):
    IN_PLACE = auto()  # a slip of the limit's size is ruled out
    CANNOT_TELL = auto()
    SUSPECT = auto()  # a slip is likely, but the room's drift could look the same
    SHIFTED = auto()  # a slip is shown
    OTHER_CHANNEL = auto()  # on this table alone: it is far off, or something stands beside it
    ROOM_DIFFERS = auto()  # on several tables, or on the only one
    RADIO_DIFFERS = auto()  # the antennas have new phases


class Action(Enum):
    """If tables ask for different ones, the earliest here is done first, and the others decide again."""

    SAFETY_STOP = auto()
    VISIT = auto()  # one more reference point
    NEW_EPOCH = auto()
    WAIT = auto()  # and then visit afresh
    TOUCH_SWITCHES = auto()
    COMPARE_ACROSS_HOMING = auto()
    HOME = auto()  # samples that are not shown to be in place will be retaken
    PAUSE = auto()  # until the room is as it was, or a person accepts the change
    GIVE_UP = auto()
    CONFIRM = auto()
    ACCEPT_UNCHECKED = auto()  # the user has asked for no evidence
    DEFER = auto()  # record on; a later check will cover these samples for less
    POSTPONE = auto()  # record on, as nothing else can be tried now
    RESUME = auto()  # record on, after homing


@dataclass(frozen=True)
class Situation:
    """What the rig offers one table at this moment."""

    unchecked: bool = False  # checks.slip_mm = "unchecked"
    can_home: bool = True
    has_switch_gauge: bool = False
    has_homing_gauge: bool = False
    few_antennas: bool = False  # on which the room's drift can look like a clear shift at two points
    visit_would_help: bool = False
    may_wait: bool = False
    may_postpone: bool = False  # more will be recorded, and not too much is unconfirmed
    worth_deferring: bool = False  # deciding now would cost more than the risk of a retake
    slips_in_a_row: int = 0


_S, _O, _A = CheckState, Observation, Action
_GAUGES = (_A.TOUCH_SWITCHES, _A.COMPARE_ACROSS_HOMING)
_MEND = (_A.SAFETY_STOP, _A.HOME, _A.GIVE_UP)

RULES: dict[tuple[CheckState, Observation], tuple[Action, ...]] = {
    (_S.VISITED, _O.IN_PLACE): (_A.ACCEPT_UNCHECKED, _A.CONFIRM),
    (_S.VISITED, _O.CANNOT_TELL): (
        _A.ACCEPT_UNCHECKED,
        _A.DEFER,
        _A.VISIT,
        *_GAUGES,
        _A.POSTPONE,
        _A.WAIT,
        _A.GIVE_UP,
    ),
    (_S.VISITED, _O.SUSPECT): (_A.VISIT, *_GAUGES, _A.ACCEPT_UNCHECKED, _A.WAIT, *_MEND),
    (_S.VISITED, _O.SHIFTED): (_A.TOUCH_SWITCHES, *_MEND),
    (_S.VISITED, _O.OTHER_CHANNEL): (_A.VISIT, _A.SAFETY_STOP, _A.HOME, _A.WAIT, _A.GIVE_UP),
    (_S.VISITED, _O.ROOM_DIFFERS): (_A.VISIT, _A.WAIT, _A.HOME, _A.PAUSE),
    (_S.VISITED, _O.RADIO_DIFFERS): (_A.VISIT, _A.NEW_EPOCH),
    (_S.MEASURED, _O.IN_PLACE): (_A.ACCEPT_UNCHECKED, _A.CONFIRM),
    (_S.MEASURED, _O.CANNOT_TELL): (_A.ACCEPT_UNCHECKED, _A.HOME, _A.GIVE_UP),
    (_S.MEASURED, _O.SUSPECT): _MEND,
    (_S.MEASURED, _O.SHIFTED): _MEND,
    # What homing has fixed was a slip. What it has not is drift, the room, or a table that has been moved.
    (_S.HOMED, _O.IN_PLACE): (_A.RESUME,),
    (_S.HOMED, _O.CANNOT_TELL): (_A.RESUME,),
    (_S.HOMED, _O.SUSPECT): (_A.VISIT, _A.RESUME),
    (_S.HOMED, _O.SHIFTED): _MEND,
    (_S.HOMED, _O.OTHER_CHANNEL): (_A.VISIT, _A.WAIT, _A.PAUSE),
    (_S.HOMED, _O.ROOM_DIFFERS): (_A.VISIT, _A.WAIT, _A.PAUSE),
    (_S.HOMED, _O.RADIO_DIFFERS): (_A.VISIT, _A.NEW_EPOCH),
}

# The other actions bring new evidence of the same kind, and leave the state as it is.
_NEXT_STATE = {
    **dict.fromkeys(_GAUGES, _S.MEASURED),
    _A.HOME: _S.HOMED,
    **dict.fromkeys(
        (_A.SAFETY_STOP, _A.GIVE_UP, _A.CONFIRM, _A.ACCEPT_UNCHECKED, _A.DEFER, _A.POSTPONE, _A.RESUME),
        _S.DONE,
    ),
}


def is_possible(action: Action, observation: Observation, now: Situation) -> bool:
    too_many = now.slips_in_a_row >= MOST_SLIPS - 1
    return {
        _A.SAFETY_STOP: now.can_home and too_many,
        _A.VISIT: now.visit_would_help,
        _A.WAIT: now.may_wait,
        _A.TOUCH_SWITCHES: now.has_switch_gauge and (now.few_antennas or observation is not _O.SHIFTED),
        _A.COMPARE_ACROSS_HOMING: now.has_homing_gauge,
        _A.HOME: now.can_home and (observation is _O.ROOM_DIFFERS or not too_many),
        _A.ACCEPT_UNCHECKED: now.unchecked,
        _A.DEFER: now.may_postpone and now.worth_deferring,
        _A.POSTPONE: now.may_postpone,
    }.get(action, True)


def decide(state: CheckState, observation: Observation, now: Situation) -> tuple[CheckState, Action]:
    """The action to take, and the state in which the table is once that is done."""
    action = next(action for action in RULES[state, observation] if is_possible(action, observation, now))
    return _NEXT_STATE.get(action, state), action
