"""Policies that watch tool calls: repeats, failures, repair and outside changes."""
