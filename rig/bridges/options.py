"""What the bridges' command-line options have in common."""

import re
from typing import Any

from pydantic import Field, ValidationError

from ...common.errors import InputError
from ...common.number_lists import parse_clock_groups
from ...common.settings import Settings, SettingsT, explain
from ..radio import Origin


class BridgeOptions(Settings):
    source: Origin = "measured"
    timeout_s: float = Field(default=4.0, gt=0, le=600)  # under the controller's, so that it hears why
    clock_groups: str | None = None  # as typed: "one", "each", or such as "0-3/4-7"
    has_phase: bool = True

    def radio_facts(self, antennas: int) -> dict[str, Any]:
        """The fields of StationFacts that these options give."""
        groups = parse_clock_groups(self.clock_groups, antennas) if self.clock_groups else ()
        return {"source": self.source, "clock_groups": groups, "has_phase": self.has_phase}


def from_options(model: type[SettingsT], given: dict[str, Any]) -> SettingsT:
    """The model from those of a command's options that it knows. Errors name them as they are typed."""
    known = {key: value for key, value in given.items() if key in model.model_fields and value is not None}
    try:
        return model.model_validate(known)
    except ValidationError as error:
        text = re.sub(r"(^|; )(\w+):", lambda key: f"{key[1]}--{key[2].replace('_', '-')}:", explain(error))
        raise InputError(text) from error
