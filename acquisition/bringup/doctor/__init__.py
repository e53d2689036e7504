"""`csirig doctor`: tests of a rig, each with its fix."""
