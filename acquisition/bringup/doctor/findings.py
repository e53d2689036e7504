"""What `csirig doctor` found."""

import textwrap
from dataclasses import dataclass
from typing import Literal

from ....labelling.evidence import Result

VERDICTS: dict[Result, Literal["ok", "warn", "FAIL"]] = {
    Result.PASSED: "ok",
    Result.CANNOT_TELL: "warn",
    Result.FAILED: "FAIL",
}


@dataclass(frozen=True)
class Diagnosis:
    """A campaign cannot run, or cannot be trusted, until each FAIL is fixed."""

    verdict: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str
    cure: str = ""  # the fix; `doctor --json` has always used this key

    @classmethod
    def of_error(cls, subject: str, error: Exception | str, cure: str = "") -> "Diagnosis":
        """Errors give their fix after their last semicolon."""
        text = str(error).removeprefix(f"table {subject}: ")
        cause, _, own_cure = text.rpartition("; ")
        return (
            cls("FAIL", subject, cause, own_cure) if cause and not cure else cls("FAIL", subject, text, cure)
        )

    def __str__(self) -> str:
        fix = textwrap.indent(f"\nfix: {self.cure}", " " * 15) if self.cure else ""
        return f"{self.verdict:<5} {self.subject:<8} {self.text}{fix}"
