"""Slip detection: whether each carriage is where its controller counts it to be."""
