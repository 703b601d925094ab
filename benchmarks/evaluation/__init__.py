"""Small coding tasks with hidden checks, run through the real server on a real model."""
