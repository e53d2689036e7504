"""What the bridges' command-line options have in common."""

import re
from typing import Any

from pydantic import Field, ValidationError

from ...common.errors import InputError
from ...common.settings import Settings, SettingsT, explain
from ..radio import Origin
from ..station.protocol import ProtocolError, read_clock_groups


class BridgeOptions(Settings):
    source: Origin = "measured"
    timeout_s: float = Field(default=4.0, gt=0, le=600)  # under the controller's, so that it hears why
    clock_groups: str | None = None  # as typed: "each", or such as "0-3;4-7"
    has_phase: bool = True

    def radio_facts(self, antennas: int) -> dict[str, Any]:
        """The fields of StationFacts that these options give."""
        groups = _parse_clock_groups(self.clock_groups or "", antennas)
        return {"source": self.source, "clock_groups": groups, "has_phase": self.has_phase}


def _parse_clock_groups(text: str, antennas: int) -> tuple[tuple[int, ...], ...]:
    text = re.sub(r"\s", "", text).lower()
    try:
        if text == "each":
            return read_clock_groups(text, antennas)
        groups = filter(None, text.replace("],[", ";").strip("[]").split(";"))  # or as in a rig file
        return read_clock_groups([_parse_antennas(group, antennas) for group in groups], antennas)
    except ValueError:
        raise InputError(f"--clock-groups: write each, or groups like '0-3;4,5', not {text!r}") from None
    except ProtocolError as error:
        raise InputError(str(error).replace("clock_groups", "--clock-groups")) from None


def _parse_antennas(group: str, antennas: int) -> list[int]:
    numbers: list[int] = []
    for item in group.split(","):
        first, dash, last = item.partition("-")
        numbers += range(int(first), min(int(last if dash else first), antennas) + 1)
    return numbers


def from_options(model: type[SettingsT], given: dict[str, Any]) -> SettingsT:
    """The model from those of a command's options that it knows. Errors name them as they are typed."""
    known = {key: value for key, value in given.items() if key in model.model_fields and value is not None}
    try:
        return model.model_validate(known)
    except ValidationError as error:
        text = re.sub(r"(^|; )(\w+):", lambda key: f"{key[1]}--{key[2].replace('_', '-')}:", explain(error))
        raise InputError(text) from error
