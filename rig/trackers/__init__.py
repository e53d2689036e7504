"""Live trackers: the `Tracker` protocol, and its driver for VRPN."""
