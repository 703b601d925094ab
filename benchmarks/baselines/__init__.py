"""The scripts that the agent is compared with. Each runs as a process of its own."""
