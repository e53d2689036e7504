"""Checks of a rig file's `[[users]]`, who follow a table's stops and verdicts but are not its own user."""
