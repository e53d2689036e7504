"""Reading a dataset from Python."""
