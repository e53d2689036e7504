"""The rig in use: opening it, moving its tables together, and keeping them safe."""
