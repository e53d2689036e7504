"""The four claims that a label makes, and what a check of one can say."""

from enum import IntFlag, StrEnum


class Claim(IntFlag):
    """A sample's `evidence` holds the claims that passed a check. One that is absent was not shown."""

    FRESH = 1  # the CSI is this user's, from this moment
    POSITION = 2  # the carriage is where its counter says, or a tracker saw the user there
    GEOMETRY = 4  # the table is where the rig file says
    SAME_ROOM = 8  # room and radio are the same throughout the epoch

    @property
    def key(self) -> str:
        """Its name in files and in JSON."""
        return (self.name or "").lower()


TITLES = {
    Claim.FRESH: "Fresh CSI",
    Claim.POSITION: "Position",
    Claim.GEOMETRY: "Geometry",
    Claim.SAME_ROOM: "Same room",
}


class Result(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    CANNOT_TELL = "cannot-tell"


def claim_fact(claim: Claim) -> str:
    """The key of a dataset's fact `{table's name: {"result": Result, "detail": a sentence for people}}`."""
    return f"claim/{claim.key}"
