"""MCP servers. `manager` is the entry point, and loads the SDK only if there is a server."""
