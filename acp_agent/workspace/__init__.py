"""Files, commands and checkpoints: the machine that the agent works on."""
