"""Parses command lines. Nothing is run here."""
