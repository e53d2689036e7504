"""Poses from a tracker's file: reading its rows, matching its clock, and a pose at any time."""
