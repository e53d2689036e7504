"""What every network shares: the backend, model files, options and samples."""
