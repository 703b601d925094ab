"""Policies that may send the model back to work when it tries to stop."""
