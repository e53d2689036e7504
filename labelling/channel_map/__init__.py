"""The channel between the places where it was measured, with its expected error."""

from .channel_map import ChannelMap, Interpolated

__all__ = ["ChannelMap", "Interpolated"]
