"""Judging, summarising and rejecting what a dataset holds."""
