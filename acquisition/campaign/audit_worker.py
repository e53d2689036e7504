"""What runs in the audit's side process. It imports nothing of the engine, so that it starts quickly."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...labelling.audit.live import LiveAudit


class AuditWorker:
    def __init__(self, folder: Path) -> None:
        self._audit = LiveAudit(folder)

    def step(self, final: bool, also: Sequence[int]) -> tuple[dict[int, str], Any]:
        """The suspects with their reasons and, when `final`, the result to store."""
        suspects = self._audit.step(final, also)
        return suspects, self._audit.fact() if final else None
