"""Puts slightly wrong tool calls right, without guessing."""
