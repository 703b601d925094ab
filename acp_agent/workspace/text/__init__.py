"""Encodings, diffs, patches and matching. No I/O."""
