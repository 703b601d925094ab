"""Settings and where they come from, the folders for data, and logging."""
