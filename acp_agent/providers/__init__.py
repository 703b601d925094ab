"""Talks to model providers: wire formats, retries, errors, and what is known of each model."""
