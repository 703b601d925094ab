"""Chooses the tools and builds the system prompt. Together they form the prefix, with which every request starts.

The prefix is stored when a session first calls the model and reused from then on, also after a restart, so
that prompt caches hit and signed thinking stays valid. It changes only between prompts, and only
when the tools on offer, the folders or the client's own prompt have changed.
"""

import json
import os
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from math import inf
from pathlib import Path

import anyio

from acp_agent.compaction.history import drop_thinking
from acp_agent.config.misspellings import tool_meant
from acp_agent.extensions.commands import bounded_listing, loaded_skills, skills_section
from acp_agent.git.changes import possibly_unchanged
from acp_agent.git.repository import project_root
from acp_agent.git.runner import Git, GitError
from acp_agent.loop.events import Compaction, HistoryReplaced, LoopEvent
from acp_agent.loop.hooks import Context, Hooks, Run
from acp_agent.loop.messages import Json, Note
from acp_agent.loop.model import BYTES_PER_TOKEN
from acp_agent.loop.tools import Tool, find_tool
from acp_agent.prompts import prompt
from acp_agent.session.conversation import Conversation
from acp_agent.session.extensions import Extensions
from acp_agent.session.models import Models
from acp_agent.session.workspace import SessionWorkspace
from acp_agent.shortening import as_many_as_fit, short_hash
from acp_agent.store.sessions import Prefix
from acp_agent.tools.editing import write_tool
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.process.programs import find_program
from acp_agent.workspace.roots import Roots

SKILLS_SHARE = 0.15  # of the window; more could start the next compaction
OVERVIEW_FRESH_SECONDS = 60  # a session may be opened long before its first prompt
OVERVIEW_WAIT_SECONDS = 0.1  # in a repository that is slower than this, the overview follows as a note
MAX_LIST_CHARACTERS = 300  # of a list in the overview
COMMITS = 4


class SessionPrefix(Hooks):
    """As a policy, it sends notes of what the context lacks: a new listing, or a skill that a compaction removed."""

    def __init__(
        self, conversation: Conversation, workspace: SessionWorkspace, extensions: Extensions, models: Models
    ) -> None:
        self.session = conversation.session
        self.conversation = conversation
        self.workspace = workspace
        self.extensions = extensions
        self.models = models
        self.added: list[Tool] = []  # built-in tools that need more than the workspace
        self.offered: list[Tool] | None = None  # None until `prepare` has run
        self._own: list[Tool] = []
        self._digest = ""
        self._sections: list[Note] = []  # what the system prompt would hold if it were written now
        self._loaded_skills: dict[str, str] = {}  # the id of each one's message, at the last compaction
        self._overview = ""
        self._overview_time = -inf
        self._overview_is_late = False

    async def prepare(self) -> None:
        """Put the tools that are now on offer, and the system prompt, into the context."""
        session, extensions = self.session, self.extensions
        self.models.preload(session.model)
        if not self._own:
            own = (*self.workspace.tools(self.conversation.context), *self.added, *await extensions.optional_tools())
            # One that ignored an unknown argument would do a different thing from the one asked.
            self._own = [replace(tool, strict=True) for tool in own]
        foreign = await extensions.foreign_tools()
        agents = {agent.name: agent.description for agent in extensions.agents}
        listing = agents and prompt("extensions/agents", listing=bounded_listing(agents, "a wrong name lists them all"))
        sections = [Note("listing", text) for text in (skills_section(extensions.skills), listing) if text]
        sections += [Note("mcp", text) for text in extensions.mcp.texts]
        self._sections = self.conversation.masking.masked(sections)
        wanted = session.settings.tools
        everything = (*self._own, *session.spec.tools, *foreign, *extensions.mcp.index_tools)
        tools = [tool for tool in everything if wanted is None or tool.name in wanted]
        if tools != self.offered:
            await self._offer(tools)
        self._drop_stale_thinking()

    def gather_overview(self) -> None:
        """It is first gathered while the session loads, so it is normally ready for the system prompt."""

        async def gather() -> None:
            arguments = self.workspace.roots, self.workspace.keyless_environ, self.workspace.policy.hides
            self._overview = await in_thread(describe_project, *arguments)

        if time.monotonic() - self._overview_time > OVERVIEW_FRESH_SECONDS:
            self._overview = ""
            self._overview_time = time.monotonic()
            self._gathered = self.session.in_background(gather)

    def on_event(self, event: LoopEvent) -> None:
        if isinstance(event, Compaction):
            before = self._loaded_skills
            self._loaded_skills = loaded_skills(self.conversation.context.messages)
            if event.status == "completed":
                removed = [name for name, id in before.items() if self._loaded_skills.get(name) != id]
                self.conversation.update_state(compacted_skills=self.conversation.state.compacted_skills + removed)

    async def transform_context(self, run: Run, context: Context) -> Context:
        if names := self.conversation.state.compacted_skills:
            self.conversation.update_state(compacted_skills=[])
            await self._restore_skills(run, names)
        if self._overview_is_late and self._overview:
            self._overview_is_late = False
            await run.add(Note("project", self._overview))
        for note in self._sections:
            if note.text not in run.context.system and note not in run.context.messages:
                await run.add(Note(note.tag, note.text))
        return context

    async def _restore_skills(self, run: Run, names: list[str]) -> None:
        skills = {skill.name: skill for skill in self.extensions.skills}
        room = self.models.window() * BYTES_PER_TOKEN * SKILLS_SHARE
        for skill in (skills[name] for name in dict.fromkeys(reversed(names)) if name in skills):
            fits = len(skill.body) <= room
            room -= len(skill.body) * fits
            await run.add(Note("skill", skill.body if fits else prompt("extensions/skill_removed", name=skill.name)))

    def for_subagent(self, offers: Callable[[str], bool], context: Context) -> list[Tool]:
        """Some of the session's tools. Our `write` has to go by what was read in this other context."""
        offered = self.extensions.mcp.select(self.conversation.context.tools, offers)
        if find_tool(self.session.spec.tools, "write"):
            return offered
        write = write_tool(self.workspace.files, lambda: context.messages)
        return [replace(tool, propose=write.propose) if tool.name == "write" else tool for tool in offered]

    async def _offer(self, tools: list[Tool]) -> None:
        session, conversation, spec = self.session, self.conversation, self.session.spec
        names = {tool.name for tool in tools}
        # A near miss was reported when the session opened.
        if missing := [name for name in session.settings.tools or () if name not in names and not tool_meant(name)]:
            conversation.warn(f"The `tools` setting names tools that are not on offer: {', '.join(missing)}.")
        stored = await session.store.run(session.store.prefix, session.id)
        before = conversation.state.made_for
        client_prompt = spec.system_prompt or before.get("client_prompt", "")
        folders = [str(folder) for folder in (spec.cwd, *spec.additional_directories)]
        made_for = {"folders": folders, "client_prompt": client_prompt}
        system = stored.system if stored and made_for == before else await self._system_prompt(client_prompt)
        ordered = _as_stored(tools, stored.tools if stored else [])
        specs = [{"name": it.name, "description": it.description, "parameters": it.parameters} for it in ordered]
        prefix = Prefix(system, specs)
        if prefix != stored:
            session.store.set_prefix(session.id, prefix)
            conversation.update_state(made_for=made_for)
        conversation.context.system, conversation.context.tools = system, ordered
        self._digest = short_hash(json.dumps(prefix, sort_keys=True), 16)
        self.offered = tools

    async def _system_prompt(self, client_prompt: str) -> str:
        others = ", ".join(map(str, self.session.spec.additional_directories))
        cwd = f"{self.session.spec.cwd} (also open: {others})" if others else self.session.spec.cwd
        os_name = {"Darwin": "macOS"}.get(platform.system(), platform.system())
        own = prompt("session/system", cwd=cwd, os=os_name, shell=self.workspace.shell_path.stem, date=date.today())
        self.gather_overview()
        with anyio.move_on_after(OVERVIEW_WAIT_SECONDS):
            await self._gathered.wait()
        self._overview_is_late = not self._overview
        sections = (self.extensions.instructions.text, *(note.text for note in self._sections), self._overview)
        parts = filter(None, [own, *sections, await self.workspace.permissions.describe(), client_prompt])
        return self.conversation.masking.masker.mask("\n\n".join(parts))

    def _drop_stale_thinking(self) -> None:
        """A provider refuses thinking that was signed for another prefix. A rewind can bring such thinking back."""
        context = self.conversation.context
        is_stale = self.conversation.state.signed_for not in ("", self._digest)
        if is_stale and (kept := [drop_thinking(message) for message in context.messages]) != context.messages:
            context.messages = kept
            self.conversation.record(HistoryReplaced(tuple(kept)))
        self.conversation.update_state(signed_for=self._digest)


def _as_stored(tools: Sequence[Tool], specs: list[Json]) -> list[Tool]:
    """Known tools in their stored order and words, then new ones. A tool whose arguments changed is new."""
    offered = {tool.name: tool for tool in tools}
    known = []
    for spec in specs:
        if (tool := offered.get(spec["name"])) and tool.parameters == spec["parameters"]:
            del offered[tool.name]
            same = tool.description == spec["description"]
            known.append(tool if same else replace(tool, description=spec["description"]))
    return [*known, *offered.values()]


def describe_project(roots: Roots, environ: Mapping[str, str], hides: Callable[[Path], bool]) -> str:
    """The overview: the branch, changed files, commits and top level, in about a kilobyte. It blocks."""
    lines: list[str] = []
    listing = partial(as_many_as_fit, length=MAX_LIST_CHARACTERS)
    home = environ.get("HOME")
    top = project_root(roots.cwd, Path(home) if home else None)
    if os.path.exists(top / ".git"):
        env = {name: value for name, value in environ.items() if not name.startswith("GIT_")}
        env |= {"GIT_DIR": str(top / ".git"), "GIT_WORK_TREE": str(top)}
        with suppress(GitError):
            git = Git(find_program("git", environ, roots), top, env).without_filters()
            header, *entries = git.records("status", "--porcelain", "--branch", "--no-renames", "--ignore-submodules")
            touched = possibly_unchanged(git, [entry[3:] for entry in entries if entry.startswith(" M")])
            paths = {top / entry[3:]: entry for entry in entries if entry[3:] not in touched}
            changed = [f"{each[:2].strip()} {roots.display(path)}" for path, each in paths.items() if not hides(path)]
            lines += [f"Branch: {header[3:123]}", f"The user's uncommitted files: {listing(changed) or 'none'}"]
            if unsure := [roots.display(top / name) for name in sorted(touched) if not hides(top / name)]:
                lines.append(f"Perhaps changed too (git stores them through a filter): {listing(unsure)}")
            commits = git.records("log", f"-{COMMITS}", "--format=%h %s")
            lines += ["Last commits:", *(f"- {commit[:80]}" for commit in commits)]
    with suppress(OSError), os.scandir(roots.cwd) as found:
        entries = sorted((each.name + "/" * each.is_dir() for each in found), key=lambda name: (name[0] == ".", name))
        if names := [name for name in entries if name != ".git/" and not hides(roots.cwd / name)]:
            lines.append(f"Top level: {listing(names)}")
    text = "\n".join("".join(each if each.isprintable() else "?" for each in line) for line in lines)
    return prompt("session/overview", overview=text) if text else ""
