"""What a call would do, and whether to allow it, ask or deny it."""
