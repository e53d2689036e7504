"""Recording rows without stopping."""
