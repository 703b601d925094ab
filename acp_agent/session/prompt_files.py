"""A session's instructions, skills, commands and sub-agents: the Markdown files that become prompts."""

from collections.abc import Collection

from acp_agent.extensions.agents import CustomAgent, find_agents
from acp_agent.extensions.commands import CustomCommand, bounded_listing, find_commands, find_skills, skills_section
from acp_agent.extensions.folders import ExtensionFolders
from acp_agent.extensions.instructions import Instructions, load_instructions
from acp_agent.prompts import prompt


class PromptFiles:
    def __init__(self, folders: ExtensionFolders) -> None:
        self.folders = folders
        self.instructions = Instructions()
        self.skills: list[CustomCommand] = []
        self.commands: list[CustomCommand] = []
        self.agents: list[CustomAgent] = []

    def discover(self, reserved_commands: Collection[str]) -> list[str]:
        """Find all but the instructions, and return the problems. Blocks on the disk."""
        self.skills, of_skills = find_skills(self.folders)
        self.commands, of_commands = find_commands(self.folders, self.skills, reserved_commands)
        self.agents, of_agents = find_agents(self.folders)
        return [*of_skills, *of_commands, *of_agents]

    def reload_instructions(self) -> list[str]:
        """Read them anew, and return the problems that are new. Blocks on the disk."""
        known = self.instructions.problems
        self.instructions = load_instructions(self.folders)
        return [problem for problem in self.instructions.problems if problem not in known]

    def listings(self) -> list[str]:
        """Of the skills and of the sub-agents, where there are any."""
        agents = bounded_listing({each.name: each.description for each in self.agents}, "a wrong name lists them all")
        return list(filter(None, [skills_section(self.skills), agents and prompt("extensions/agents", listing=agents)]))
