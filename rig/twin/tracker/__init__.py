"""The twin's motion capture: people who carry users, the cameras that see them, and a VRPN server."""
