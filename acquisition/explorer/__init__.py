"""What `csirig explore` shows: a dataset's places, the values that colour them, and one sample."""
