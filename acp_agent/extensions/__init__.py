"""What users already have: MCP servers, language servers, instructions, skills and commands."""
