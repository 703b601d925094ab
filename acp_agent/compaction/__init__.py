"""Keeps the history inside the model's context window."""
