"""The audit: finding labels that disagree with the CSI of their neighbours."""

from .whole_dataset import audit

__all__ = ["audit"]
