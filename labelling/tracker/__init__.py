"""Poses from a tracker, live or in a file: reading its rows, matching its clock, and a pose at any time."""
