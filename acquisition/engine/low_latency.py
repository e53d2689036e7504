"""Keeping the interpreter free for captures that are due at a set time."""

import gc
import sys
from collections.abc import Generator
from contextlib import contextmanager

SWITCH_S = 0.0001


@contextmanager
def punctual() -> Generator[None]:
    """By default the store's threads may each keep it for 5 ms, and a full garbage collection for 40."""
    usual_s = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_S)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(usual_s)
