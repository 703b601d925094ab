"""A call as the policy sees it, and whether a rule covers it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from acp_agent.loop.proposals import Access, Proposal
from acp_agent.permissions.rules import Rule, host_of
from acp_agent.workspace.roots import real_path

if TYPE_CHECKING:
    from acp_agent.commands.analysis import Analysis


class JudgedCall:
    """What a foreign tool says that it does is not believed, but rules still hold for the paths that it names."""

    def __init__(self, tool: str, proposal: Proposal, cwd: Path, analysis: "Analysis | None", is_foreign: bool) -> None:
        self.tool, self.analysis = tool, analysis
        self.real = cache(real_path)
        self.steps = analysis.steps if analysis else []
        self.git_program: str | None = None  # the setting by which an untrusted project would make git run a program
        self.unchecked: list[str] = []  # why it may print files that are not in `reads`
        self.trusted = False  # a program in the project may go by its bare name
        self.arguments: Mapping[str, object] = {}

        access = proposal.access or Access()
        host = host_of(proposal.url) if proposal.url else None
        paths = {cwd / each.path for each in proposal.locations} | {cwd / each.path for each in proposal.changes}
        edits = bool(proposal.changes) or proposal.kind in ("edit", "delete", "move")
        self.category: Literal["think", "read", "edit", "command", "fetch", "network", "foreign"]
        if is_foreign:
            self.category = "foreign"
        elif analysis or access.hosts:
            self.category = "command" if analysis else "network"
        elif edits:
            self.category = "edit" if paths else "foreign"
        elif proposal.kind in ("read", "search"):
            self.category = "read"
        elif proposal.kind == "think":
            self.category, paths = "think", set()
        else:
            self.category = "fetch" if proposal.kind == "fetch" and host else "foreign"

        self.hosts = access.hosts if self.category in ("command", "network") else [host] if host else []
        self.access = access if self.category == "command" and replace(access, reason="") != Access() else None
        self.reads, self.writes = (set(), paths) if edits else (paths, set())
        self.lists, self.mentions = set[Path](), set[Path]()
        if analysis:
            self.reads, self.writes = set(analysis.reads), set(analysis.writes)  # the policy adds to these
            self.lists, self.mentions = analysis.lists, analysis.mentions

    @property
    def is_read_only(self) -> bool:
        if self.category == "command" and self.analysis:
            return self.analysis.is_read_only and not self.git_program
        return self.category in ("think", "read", "fetch")

    def first_covering(self, rules: Iterable[Rule]) -> Rule | None:
        """Of these ask or deny rules."""
        return next((rule for rule in rules if self._is_named_by(rule) or self.path_covered_by(rule)), None)

    def path_covered_by(self, rule: Rule) -> Path | None:
        if rule.meaning.argument:
            return None
        access, is_command = self.access or Access(), self.category == "command"
        reads, writes = self.reads.union(map(Path, access.read)), self.writes.union(map(Path, access.write))
        paths = reads | writes if rule.is_for(self.tool) and not is_command else set()
        if rule.is_for("read"):
            paths |= reads | self.lists | set(filter(os.path.lexists, self.mentions))
        # An edit shows the file's text, so what may not be read may not be edited either.
        if rule.is_for("edit") or (rule.is_for("read") and rule.subject):
            paths |= writes
        return next((it for it in sorted(paths) if rule.matches_path(it, self.real(it), for_command=is_command)), None)

    def _is_named_by(self, rule: Rule) -> bool:
        """Whether the rule names the tool, an argument, a program or a host."""
        is_own = self.category != "network" and rule.is_for(self.tool)
        if rule.meaning.argument:
            return is_own and rule.matches_arguments(self.arguments)
        if not is_own:
            connects = self.category in ("command", "network") and rule.subject and rule.is_for("web_fetch")
            return bool(connects) and any(map(rule.matches_host, self.hosts))
        if rule.subject is None or (self.category != "command" and any(map(rule.matches_host, self.hosts))):
            return True
        return self.analysis is not None and rule.covers_line(self.analysis.line, self.analysis.programs)
