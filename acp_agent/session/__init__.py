"""A session: wires the settings, the tools and the policies together, and answers prompts."""
