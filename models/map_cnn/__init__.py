"""The default network, which learns a map of the room."""
