"""Measurements of the installed agent, taken from outside."""
