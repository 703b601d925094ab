"""Undo: the file changes of each prompt, stored in a private git directory."""
