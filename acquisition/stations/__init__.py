"""Checking each of several stations by itself, going on while one is away, and retaking what it missed."""
