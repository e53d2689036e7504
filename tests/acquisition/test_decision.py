"""The policy of the position checks, with scripted evidence and no rig."""

import itertools
from dataclasses import fields, replace

import pytest

from csirig.acquisition.slips.decision import (
    MOST_SLIPS,
    RULES,
    Action,
    CheckState,
    Observation,
    Situation,
    decide,
)

A, S, See = Action, CheckState, Observation
FLAGS = [field.name for field in fields(Situation) if field.type is bool]
SITUATIONS = [
    Situation(**dict(zip(FLAGS, values, strict=True)), slips_in_a_row=slips)
    for values in itertools.product([False, True], repeat=len(FLAGS))
    for slips in (0, MOST_SLIPS - 1)
]
SWITCHES = Situation(has_switch_gauge=True, has_homing_gauge=True)
HARD_LIMITS = Situation(has_homing_gauge=True)
MANUAL = Situation(can_home=False)


@pytest.fixture(scope="module")
def decisions():
    return [(state, seen, now, *decide(state, seen, now)) for state, seen in RULES for now in SITUATIONS]


def test_every_observation_of_the_references_has_a_rule():
    assert {(state, seen) for state in (S.VISITED, S.HOMED) for seen in See} <= RULES.keys()


def test_only_evidence_confirms_and_none_from_after_a_homing(decisions):
    confirming = {(state, seen) for state, seen, _, _, action in decisions if action is A.CONFIRM}
    assert confirming == {(S.VISITED, See.IN_PLACE), (S.MEASURED, See.IN_PLACE)}


def test_samples_go_unchecked_only_on_request_and_never_with_a_slip_shown(decisions):
    accepted = [(seen, now) for _, seen, now, _, action in decisions if action is A.ACCEPT_UNCHECKED]
    assert all(now.unchecked for _, now in accepted)
    assert {seen for seen, _ in accepted} == {See.IN_PLACE, See.CANNOT_TELL, See.SUSPECT}


def test_nothing_is_asked_that_the_rig_does_not_offer(decisions):
    needs = {
        A.HOME: "can_home",
        A.SAFETY_STOP: "can_home",
        A.TOUCH_SWITCHES: "has_switch_gauge",
        A.COMPARE_ACROSS_HOMING: "has_homing_gauge",
        A.VISIT: "visit_would_help",
        A.WAIT: "may_wait",
        A.DEFER: "may_postpone",
        A.POSTPONE: "may_postpone",
    }
    assert all(getattr(now, needs[action]) for _, _, now, _, action in decisions if action in needs)


def test_with_everything_used_up_every_check_ends():
    spent = Situation(slips_in_a_row=MOST_SLIPS - 1)
    for (state, seen), now in itertools.product(RULES, [spent, replace(spent, can_home=False)]):
        after, action = decide(state, seen, now)
        if action is A.HOME:
            after, action = decide(after, seen, now)
        assert after is S.DONE or action in (A.PAUSE, A.NEW_EPOCH)


@pytest.mark.parametrize(
    ("rig", "script"),
    [
        pytest.param(SWITCHES, [(See.IN_PLACE, {}, A.CONFIRM)], id="a still room"),
        pytest.param(
            SWITCHES,
            [(See.CANNOT_TELL, {"may_postpone": True, "worth_deferring": True}, A.DEFER)],
            id="a restless room, in mid-run",
        ),
        pytest.param(
            SWITCHES,
            [
                (See.CANNOT_TELL, {"visit_would_help": True, "worth_deferring": True}, A.VISIT),
                (See.CANNOT_TELL, {}, A.TOUCH_SWITCHES),
                (See.IN_PLACE, {}, A.CONFIRM),
            ],
            id="a restless room, at the end",
        ),
        pytest.param(
            SWITCHES,
            [
                (See.SUSPECT, {"may_postpone": True, "worth_deferring": True}, A.TOUCH_SWITCHES),
                (See.SHIFTED, {}, A.HOME),
                (See.CANNOT_TELL, {}, A.RESUME),
            ],
            id="a small slip",
        ),
        pytest.param(
            replace(SWITCHES, few_antennas=True),
            [(See.SHIFTED, {}, A.TOUCH_SWITCHES), (See.IN_PLACE, {}, A.CONFIRM)],
            id="drift that a small array takes for a slip",
        ),
        pytest.param(
            HARD_LIMITS,
            [
                (See.CANNOT_TELL, {}, A.COMPARE_ACROSS_HOMING),
                (See.CANNOT_TELL, {}, A.HOME),
                (See.CANNOT_TELL, {}, A.RESUME),
            ],
            id="a homing that showed nothing costs a retake",
        ),
        pytest.param(
            SWITCHES,
            [
                (See.SHIFTED, {"slips_in_a_row": MOST_SLIPS - 2}, A.HOME),
                (See.SHIFTED, {"slips_in_a_row": MOST_SLIPS - 1}, A.SAFETY_STOP),
            ],
            id="a table that has been moved",
        ),
        pytest.param(
            SWITCHES,
            [(See.ROOM_DIFFERS, {"may_wait": True}, A.WAIT), (See.IN_PLACE, {}, A.CONFIRM)],
            id="a passer-by",
        ),
        pytest.param(
            SWITCHES,
            [
                (See.ROOM_DIFFERS, {}, A.HOME),
                (See.ROOM_DIFFERS, {"may_wait": True}, A.WAIT),
                (See.ROOM_DIFFERS, {}, A.PAUSE),
                (See.IN_PLACE, {}, A.RESUME),
            ],
            id="a door that is shut again",
        ),
        pytest.param(
            SWITCHES,
            [
                (See.RADIO_DIFFERS, {"visit_would_help": True}, A.VISIT),
                (See.RADIO_DIFFERS, {}, A.NEW_EPOCH),
                (See.IN_PLACE, {}, A.CONFIRM),
            ],
            id="new antenna phases",
        ),
        pytest.param(MANUAL, [(See.SHIFTED, {}, A.GIVE_UP)], id="a slip with no switches"),
        pytest.param(
            MANUAL,
            [(See.CANNOT_TELL, {"may_wait": True}, A.WAIT), (See.CANNOT_TELL, {}, A.GIVE_UP)],
            id="nothing can tell",
        ),
        pytest.param(
            replace(MANUAL, unchecked=True),
            [(See.CANNOT_TELL, {}, A.ACCEPT_UNCHECKED)],
            id="nothing need tell",
        ),
    ],
)
def test_the_exact_course_of_a_check(rig, script):
    state = S.VISITED
    for seen, keys, expected in script:
        state, action = decide(state, seen, replace(rig, **keys))
        assert action is expected
    assert state is S.DONE
