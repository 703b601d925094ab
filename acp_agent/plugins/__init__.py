"""Python plugins: finding them, and running their code where it cannot harm a turn."""
