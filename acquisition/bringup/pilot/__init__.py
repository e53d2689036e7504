"""`csirig pilot`: trial moves that measure settling, backlash and repeatability."""
