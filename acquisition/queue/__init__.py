"""The queue of jobs, their time windows, and the scheduler that starts them."""
