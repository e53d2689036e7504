"""Whether TensorFlow is installed, without importing it. It has no build for some computers."""

from importlib.util import find_spec

from ...common.errors import InputError

NO_TENSORFLOW = (
    "TensorFlow is not installed: it has no build for this computer or this Python. Record here, and train "
    "on Linux, 64-bit Intel Windows or Apple silicon, with Python 3.11 to 3.14"
)


def has_tensorflow() -> bool:
    return all(map(find_spec, ("tensorflow", "keras")))


def require_tensorflow() -> None:
    if not has_tensorflow():
        raise InputError(NO_TENSORFLOW)
