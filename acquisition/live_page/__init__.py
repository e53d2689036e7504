"""What the live page shows: the list of runs, the chosen run, what to do about it, and the queue."""
