"""The simulated radio channel: the room, its drift, people, and the receiver."""
