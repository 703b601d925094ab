"""Child processes: shells, background jobs and their output."""
