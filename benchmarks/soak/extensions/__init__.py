"""What a project with extensions starts: an MCP server, a language server and a plugin."""
