"""Simulated tables: their firmware, their motors, and their serial links."""
