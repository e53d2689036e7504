"""The readers and writers of each outside layout."""
