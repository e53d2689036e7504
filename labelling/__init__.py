"""Samples: room geometry, checks, the audit, the store, the reader, import and export."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .reading.dataset import Dataset, open_dataset

__all__ = ["Dataset", "open_dataset"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .reading import dataset

    return getattr(dataset, name)
