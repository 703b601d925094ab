"""A session's instructions, skills, commands and sub-agents: the Markdown files that become prompts."""

from collections.abc import Callable, Collection

from acp_agent.extensions.agents import CustomAgent, find_agents
from acp_agent.extensions.commands import CustomCommand, find_commands
from acp_agent.extensions.folders import ExtensionFolders
from acp_agent.extensions.instruction_notes import given_instructions
from acp_agent.extensions.instructions import Instructions, load_instructions
from acp_agent.extensions.skills import (
    Skill,
    bounded_listing,
    find_skills,
    loaded_skills,
    skill_commands,
    skills_section,
)
from acp_agent.loop.events import Compaction, LoopEvent
from acp_agent.loop.hooks import Context, Hooks, Run
from acp_agent.loop.messages import Note
from acp_agent.loop.model import BYTES_PER_TOKEN, Complete
from acp_agent.prompts import prompt
from acp_agent.session.conversation import Conversation

SKILLS_SHARE = 0.15  # of the window; more could start the next compaction


class PromptFiles:
    def __init__(self, folders: ExtensionFolders, context: Callable[[], Context] = Context) -> None:
        self.folders = folders
        self._context = context
        self.instructions = Instructions()
        self.skills: list[Skill] = []
        self.commands: list[CustomCommand] = []
        self.agents: list[CustomAgent] = []

    def discover(self, reserved_commands: Collection[str]) -> list[str]:
        """Find all but the instructions, and return the problems. Blocks on the disk."""
        self.skills, of_skills = find_skills(self.folders)
        self.commands, of_commands = find_commands(
            self.folders, of_skills=skill_commands(self.skills), reserved=reserved_commands
        )
        self.agents, of_agents = find_agents(self.folders)
        return [*of_skills, *of_commands, *of_agents]

    def reload_instructions(self) -> list[str]:
        """Read them anew, and return the problems that are new. Blocks on the disk."""
        known, self.instructions = self.instructions.problems, load_instructions(self.folders)
        return [problem for problem in self.instructions.problems if problem not in known]

    def listings(self) -> list[str]:
        """Of the skills and of the sub-agents, where there are any."""
        agents = bounded_listing({each.name: each.description for each in self.agents}, "a wrong name lists them all")
        return list(filter(None, [skills_section(self.skills), agents and prompt("extensions/agents", listing=agents)]))

    def with_project_instructions(self, judge: Complete) -> Complete:
        """The same judge, who also sees the instructions that the agent was given."""

        async def complete(system: str, text: str) -> str:
            sections = "\n\n".join(file.section for file in given_instructions(self._context()).values())
            return await judge(prompt("gates/instructions", task=system, files=sections) if sections else system, text)

        return complete


class SkillRestorer(Hooks):
    """Gives the model again the skills that a compaction removed. It must hear the conversation's events."""

    def __init__(self, files: PromptFiles, conversation: Conversation, window: Callable[[], int]) -> None:
        self._files = files
        self._conversation = conversation
        self._window = window
        self._loaded: dict[str, str] = {}

    def on_event(self, event: LoopEvent) -> None:
        if not isinstance(event, Compaction):
            return
        before, self._loaded = self._loaded, loaded_skills(self._conversation.context.messages)
        if event.status == "completed":
            removed = [name for name, id in before.items() if self._loaded.get(name) != id]
            self._conversation.update_state(compacted_skills=self._conversation.state.compacted_skills + removed)

    async def transform_context(self, run: Run, context: Context) -> Context:
        if not (names := self._conversation.state.compacted_skills):
            return context
        self._conversation.update_state(compacted_skills=[])
        skills = {skill.name: skill for skill in self._files.skills}
        room = self._window() * BYTES_PER_TOKEN * SKILLS_SHARE
        for skill in (skills[name] for name in dict.fromkeys(reversed(names)) if name in skills):
            fits = len(skill.text) <= room
            room -= len(skill.text) * fits
            await run.add(Note("skill", skill.text if fits else prompt("extensions/skill_removed", name=skill.name)))
        return context
