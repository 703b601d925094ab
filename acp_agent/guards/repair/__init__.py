"""Repairs tool calls that are slightly wrong, without guessing."""
