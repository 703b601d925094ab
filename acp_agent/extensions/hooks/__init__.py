"""Shell hooks in Claude Code's format: finding them, running them, and acting on their answers."""
