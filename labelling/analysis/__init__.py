"""What a dataset shows of its channel. Each function takes a Dataset, or its xarray view."""

from .angles import angle_delay_spectrum, arrival_angles
from .calibration import calibrate
from .correlation import correlation_by_distance, correlation_map
from .delays import delay_profile, delay_spread
from .fading import blockage
from .levels import signal_levels
from .precoding import precoding_map

__all__ = [
    "angle_delay_spectrum",
    "arrival_angles",
    "blockage",
    "calibrate",
    "correlation_by_distance",
    "correlation_map",
    "delay_profile",
    "delay_spread",
    "precoding_map",
    "signal_levels",
]
