"""MCP servers. `sources` finds them, and `manager` runs them."""
