"""Training a network, on a finished dataset or while one is recorded."""
