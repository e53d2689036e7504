"""Geometry by radio: does each table stand and move as the rig file says? docs/geometry.md has the method."""
