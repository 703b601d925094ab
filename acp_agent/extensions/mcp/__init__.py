"""Tools from MCP servers. `hub` is the way in, and loads the SDK only once there is a server."""
