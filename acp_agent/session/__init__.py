"""The composition root: settings in, a wired run out."""
