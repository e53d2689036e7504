"""Stands in for the libraries that come with a stage and a radio. Yours talk to hardware."""

import math
import time

import numpy as np

CHANNELS = ("x", "y", "z", "angle")
COUNTS_PER_MM = 1000  # and for a degree
ARM_MM = 100
TOP_SPEED_MM_S = 400.0
ANTENNAS, TONES = 16, 32
SPEED_OF_LIGHT_MM_S = 299_792_458e3


class VendorError(Exception):
    pass


class Controller:
    """A servo controller with an encoder on each of CHANNELS. Its z homes at the bottom."""

    def __init__(self):
        self.faulted = self.emergency_stop = False
        self._from = self._to = (0,) * len(CHANNELS)
        self._began_s = self._ends_s = 0.0

    def counts(self):
        if self.faulted:
            raise VendorError("following error")
        if not self.busy():
            return self._to
        share = (time.monotonic() - self._began_s) / (self._ends_s - self._began_s)
        return tuple(round(a + (b - a) * share) for a, b in zip(self._from, self._to, strict=True))

    def read(self, channels):
        counts = dict(zip(CHANNELS, self.counts(), strict=True))
        return [counts[channel] for channel in channels]

    def busy(self):
        return time.monotonic() < self._ends_s

    def go(self, counts, speed_mm_s):
        """`counts` is by channel. The others stay where they are."""
        self._from, self._began_s = self.counts(), time.monotonic()
        self._to = tuple(counts.get(channel, now) for channel, now in zip(CHANNELS, self._from, strict=True))
        self._ends_s = self._began_s + math.dist(self._from, self._to) / COUNTS_PER_MM / speed_mm_s

    def seek_index(self, channels):
        self.go(dict.fromkeys(channels, 0), TOP_SPEED_MM_S)

    def halt(self):
        self.go({}, TOP_SPEED_MM_S)


_controllers = {}


def open_controller(address):
    return _controllers.setdefault(address, Controller())


class Sounder:
    """Hears one transmitter, which rides on a stage, through a few paths."""

    def __init__(self, stage_address, centre_hz):
        self.tones_hz = centre_hz + 1e6 * (np.arange(TONES) - TONES / 2)
        self._stage, self._noise = open_controller(stage_address), np.random.default_rng()
        self._images_mm = np.random.default_rng(0).uniform(-4000, 4000, (6, ANTENNAS, 3))

    def sound(self):
        *axis_mm, angle_deg = np.array(self._stage.counts()) / COUNTS_PER_MM
        at_mm = axis_mm + ARM_MM * np.array([np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg)), 0])
        delays_s = np.linalg.norm(self._images_mm - at_mm, axis=-1) / SPEED_OF_LIGHT_MM_S
        channel = np.exp(-2j * np.pi * delays_s[..., None] * self.tones_hz).sum(0)
        return channel + self._noise.normal(0, 0.05, (*channel.shape, 2)) @ [1, 1j]
