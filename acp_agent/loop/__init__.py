"""The loop between a model and its tools. Pure: every dependency is passed in."""
