"""Faults of the CSI that retakes did not mend."""

from ...common.errors import DeviceError
from ...labelling.findings import Finding

FIXES = {
    Finding.STALE: (
        "it no longer changes when the table moves. Check that the station measures anew for each capture, "
        "and that the motors have power"
    ),
    Finding.LEAKED: "its slot holds only what leaks in from another user. Switch its transmitter on",
}


class UnusableCsiError(DeviceError):
    """These tables' users are silent, frozen or not finite."""

    def __init__(self, findings: dict[int, Finding]) -> None:
        super().__init__(", ".join(sorted({finding.describe() for finding in findings.values()})))
        self.findings = findings

    def reason(self, table: int) -> str:
        finding = self.findings[table]
        return f"its user's CSI stayed unusable: {FIXES.get(finding, finding.describe())}"


class SwappedUsersError(UnusableCsiError):
    def __init__(self, tables: list[int]) -> None:
        super().__init__(dict.fromkeys(tables, Finding.LEAKED))

    def reason(self, table: int) -> str:
        return "its user's slot now holds another table's channel. Check which user each transmitter is"


class StationBehindError(DeviceError):
    """The station's frames stayed older than their stamps."""

    def __init__(self, captures: int) -> None:
        super().__init__(
            f"the station runs {captures} capture{'s' * (captures > 1)} behind: after a move, its frames "
            "still show where the tables were. If an antenna is only swaying, raise settle_s; "
            "else make the station drop its queued frames, and measure anew when it is asked"
        )
