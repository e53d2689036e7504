"""What can be wrong with one sample. The bits are stored with datasets and never change."""

from enum import IntFlag


class Finding(IntFlag):
    NON_FINITE = 1
    EMPTY = 2
    SILENT = 4
    FROZEN = 8
    CLIPPED = 16
    LOW_SNR = 32
    DEAD_ANTENNA = 64
    JUMPING_ANTENNA = 128
    BREAK = 256
    STALE = 512
    LEAKED = 1024

    def describe(self) -> str:
        return ", ".join(_WORDS[finding] for finding in self) or "good"


_WORDS = {
    Finding.NON_FINITE: "non-finite CSI",
    Finding.EMPTY: "empty CSI",
    Finding.SILENT: "silent user",
    Finding.FROZEN: "frozen frame",
    Finding.CLIPPED: "clipping",
    Finding.LOW_SNR: "low SNR",
    Finding.DEAD_ANTENNA: "dead antenna",
    Finding.JUMPING_ANTENNA: "jumping antenna",
    Finding.BREAK: "break from its neighbours",
    Finding.STALE: "stale frame",
    Finding.LEAKED: "another user's pilot",
}
GOOD = Finding(0)
NEVER_THE_CHANNEL = (
    Finding.NON_FINITE | Finding.EMPTY | Finding.SILENT | Finding.FROZEN | Finding.STALE | Finding.LEAKED
)
