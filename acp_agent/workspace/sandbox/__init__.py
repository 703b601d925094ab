"""Confines commands with bubblewrap. Start reading at sandbox.py."""
