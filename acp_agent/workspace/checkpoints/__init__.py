"""Undo: what each turn changed, kept in a private git directory."""
