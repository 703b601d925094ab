"""Keeps the history inside the model's window."""
