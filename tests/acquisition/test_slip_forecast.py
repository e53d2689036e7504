"""What `plan` and `doctor` say beforehand about slips."""

import pytest
from memory_lab import small_rig

from csirig.acquisition.slips.forecast import forecast_checks
from csirig.labelling.evidence import Result

HARD_LIMITS = {"settings": {21: 1}}


def with_twin(rig, **keys):
    return rig.model_copy(update={"twin": rig.twin.model_validate(keys) if keys else None})


@pytest.mark.parametrize(
    ("rig", "asked", "result", "words"),
    [
        (small_rig(1, 4), None, Result.PASSED, "will be ruled out"),
        (with_twin(small_rig(1, 4)), {0: True}, Result.PASSED, "will be ruled out"),
        (with_twin(small_rig(1, 4)), None, Result.CANNOT_TELL, "`csirig doctor` tells"),
        (with_twin(small_rig(1, 4)), {0: False}, Result.CANNOT_TELL, "2 mm, which is too coarse"),
        (with_twin(small_rig(1, 64), table=HARD_LIMITS), None, Result.CANNOT_TELL, "0.4 mm, which should do"),
        (small_rig(1, 1, table={"homing": "manual"}), None, Result.CANNOT_TELL, "only the CSI"),
        (
            small_rig(1, 1, table={"keep_out": [{"area_mm": [[5, 5], [9, 9]]}]}),
            {0: True},
            Result.CANNOT_TELL,
            "only the CSI",
        ),
    ],
)
def test_the_forecast_says_what_will_rule_out_slips(rig, asked, result, words):
    (forecast,) = forecast_checks(rig, 0.5, asked)
    assert forecast.result == result and words in forecast.text
    assert bool(forecast.fix) == (result != Result.PASSED)
    assert "$2" not in forecast.text + forecast.fix  # soft and hard limits are for safety


def test_nothing_is_promised_beyond_the_switches_or_where_no_check_is_wanted():
    assert forecast_checks(small_rig(1), 0.1)[0].result == Result.CANNOT_TELL
    assert "not ruled out" in forecast_checks(small_rig(1), "unchecked")[0].text


def test_a_turntable_is_forecast_in_degrees_and_by_its_arm():
    def forecast(arm_mm, touches):
        rig = small_rig(1, travel_mm=(), table={"travel_deg": 350, "arm_mm": arm_mm})
        return forecast_checks(rig, 0.5, {0: touches})[0]

    assert forecast(100, True).result == Result.PASSED and "0.29 degrees" in forecast(100, True).text
    assert forecast(1000, True).result == Result.CANNOT_TELL  # a switch shows no hundredth of a degree
    assert "hardly shows" in forecast(0, False).text
