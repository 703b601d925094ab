"""The /plan workflow: explore, plan, approve, implement, review."""
