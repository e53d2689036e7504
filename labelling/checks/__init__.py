"""Checks of each sample as it is recorded."""
