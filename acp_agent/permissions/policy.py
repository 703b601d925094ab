"""The one policy for every tool. It asks nobody and changes nothing.

The first of these that applies decides: a deny rule; read-only or a fork's restriction; an ask rule; full access;
an allow rule; an unusual path, which asks; the mode and the grants.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal, TypeAlias

from acp_agent.loop.proposals import Allow, Deny, Proposal
from acp_agent.permissions.effects import CommandEffect, Effects, effects_of
from acp_agent.permissions.grants import Grant, Grants
from acp_agent.permissions.hosts import host_of
from acp_agent.permissions.modes import Mode
from acp_agent.permissions.paths import OUTSIDE, PRIVATE, PROTECTED, SECRET, PathClassifier, is_protected
from acp_agent.permissions.rules import Rule
from acp_agent.permissions.scopes import grant_for
from acp_agent.permissions.settings import PermissionSettings
from acp_agent.prompts import prompt
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.secrets import is_secret

Restriction: TypeAlias = Literal["read-only", "no-edits"]


@dataclass(frozen=True, slots=True)
class Ask:
    why: str = ""
    grants: tuple[Grant, ...] = ()  # what "always allow" would store; with them, the same call would not ask


Verdict: TypeAlias = Allow | Deny | Ask


@dataclass(frozen=True, slots=True)
class _Act:
    """A proposal, reduced to what the policy judges."""

    tool: str
    sort: Literal["think", "read", "edit", "command", "fetch", "foreign"]
    effects: Effects
    host: str | None = None

    @property
    def only_looks(self) -> bool:
        if self.sort == "command":
            return self.effects.understood and not self.effects.steps
        return self.sort in ("think", "read", "fetch")


class Policy:
    def __init__(
        self,
        places: PathClassifier,
        settings: PermissionSettings,
        grants: Grants,
        *,
        is_foreign: Callable[[str], bool] = lambda _: False,
        posix_shell: bool = True,
    ) -> None:
        self._places = places
        self._grants = grants
        self._is_foreign = is_foreign
        self._posix_shell = posix_shell
        self._allow = [Rule(text, places.roots, widens=True) for text in settings.allow]
        self._ask = [Rule(text, places.roots, widens=False) for text in settings.ask]
        self._deny = [Rule(text, places.roots, widens=False) for text in settings.deny]
        narrowing = (*self._deny, *self._ask)
        self._hiding = [
            rule for rule in narrowing if rule.subject and rule.is_for("read", "grep", "find_files", "list_dir")
        ]

    def judge(self, tool: str, proposal: Proposal, mode: Mode, restriction: Restriction | None = None) -> Verdict:
        if mode == "full-access" and not (restriction or self._deny or self._ask):
            return Allow()
        act = self._act(tool, proposal)
        if rule := _first_match(self._deny, act):
            return Deny(prompt("permissions/denied_by_rule", rule=rule.text))
        if restriction and not act.only_looks and (restriction == "read-only" or act.sort != "command"):
            return Deny(prompt("permissions/restricted"))
        if mode == "read-only" and not act.only_looks:
            return Deny(prompt("permissions/read_only"))
        if rule := _first_match(self._ask, act):
            return Ask(f"your rule {rule.text} asks")
        if self._may_evade_rules(act):
            return Ask("it cannot be checked against your rules")
        return Allow() if mode == "full-access" else self._by_sort(act, mode)

    def hides(self, path: Path) -> bool:
        """Whether a search has to pass over this file, because reading it would be denied or would ask."""
        real = real_path(path)
        if any(rule.matches_path(path, real) for rule in self._hiding):
            return True
        return self._places.is_private(real) and self._places.concern_listing(real) is not None

    def may_mention(self, path: Path) -> bool:
        """A mention is the user's own wish, so only their deny rules stand against it."""
        real = real_path(path)
        return not any(rule in self._deny and rule.matches_path(path, real) for rule in self._hiding)

    def _act(self, tool: str, proposal: Proposal) -> _Act:
        roots = self._places.roots
        paths = {roots.cwd / item.path for item in proposal.locations}
        paths |= {roots.cwd / change.path for change in proposal.changes}
        edits = bool(proposal.changes) or proposal.kind in ("edit", "delete", "move")
        effects = Effects(True, writes=paths) if edits else Effects(True, reads=paths)
        if proposal.command is not None:
            effects = effects_of(proposal.command, self._places, self._is_ruled)
            effects.understood &= self._posix_shell
        host = host_of(proposal.url) if proposal.url else None
        if self._is_foreign(tool):
            return _Act(tool, "foreign", effects, host)
        if proposal.command is not None:
            return _Act(tool, "command", effects)
        if edits:
            return _Act(tool, "edit" if paths else "foreign", effects)
        if proposal.kind == "fetch" and host:
            return _Act(tool, "fetch", effects, host)
        if proposal.kind in ("read", "search"):
            return _Act(tool, "read", effects)
        return _Act(tool, "think", Effects(True)) if proposal.kind == "think" else _Act(tool, "foreign", effects, host)

    def _is_ruled(self, real: Path) -> bool:
        return self._places.is_private(real) or any(rule.matches_path(real, real) for rule in self._hiding)

    def _may_evade_rules(self, act: _Act) -> bool:
        has_command_rules = any(rule.is_for(act.tool) for rule in (*self._deny, *self._ask))
        return (act.effects.hides_programs and has_command_rules) or (act.effects.hides_files and bool(self._hiding))

    def _by_sort(self, act: _Act, mode: Mode) -> Verdict:
        own_rules = [rule for rule in self._allow if rule.is_for(act.tool)]
        if act.sort in ("command", "foreign") and any(rule.subject is None for rule in own_rules):
            return Allow()
        if why := next(self._concerns(act), None):
            return Ask(why)
        match act.sort:
            case "think" | "read":
                return Allow()
            case "edit":
                ruled = all(self._allowing(act, "edit", path) for path in act.effects.writes)
                return Allow() if ruled or mode == "accept-edits" else self._unless_granted([Grant("edits")])
            case "fetch":
                ruled = any(rule.matches_host(act.host or "") for rule in own_rules)
                return Allow() if ruled else self._unless_granted([Grant("host", act.host or "")])
            case "foreign":
                return self._unless_granted([Grant("tool", act.tool)])
            case "command":
                if not act.effects.understood or act.effects.hides_programs:
                    return Ask()
                steps = [step for step in act.effects.steps if not _is_allowed(step, own_rules)]
                return self._unless_granted([grant_for(step, self._places.roots) for step in steps])

    def _unless_granted(self, needed: Sequence[Grant | None]) -> Verdict:
        if None in needed:
            return Ask()
        missing = tuple(grant for grant in dict.fromkeys(needed) if grant and grant not in self._grants)
        return Ask(grants=missing) if missing else Allow()

    def _concerns(self, act: _Act) -> Iterator[str]:
        places, effects = self._places, act.effects
        checks = (
            (effects.writes, "edit", places.concern_writing),
            (effects.reads, "read", places.concern_reading),
            (effects.lists, "read", places.concern_listing),
            (effects.mentions, "edit", places.concern_writing),
        )
        for paths, family, concern_with in checks:
            for path in sorted(paths):
                concern = concern_with(path)
                if concern and not any(_lifts(rule, concern) for rule in self._allowing(act, family, path)):
                    yield places.explain(path, concern)
        if effects.hides_files:
            yield "it reaches too many files to check them for secrets"

    def _allowing(self, act: _Act, family: str, path: Path) -> list[Rule]:
        tools = (family,) if act.sort == "command" else (family, act.tool)
        return [rule for rule in self._allow if rule.is_for(*tools) and rule.matches_path(path, real_path(path))]


def _lifts(rule: Rule, concern: str) -> bool:
    """A wide allow rule does not reach secrets and protected files: it has to name them."""
    subject = rule.subject or ""
    return {
        OUTSIDE: True,
        SECRET: is_secret(subject),
        PROTECTED: is_protected(PurePath(subject)),
        PRIVATE: subject != "" and "*" not in subject and os.path.isfile(os.path.expanduser(subject)),
    }[concern]


def _is_allowed(step: CommandEffect, rules: Iterable[Rule]) -> bool:
    words = [word.text for word in (*step.command.assignments, *step.command.words)]
    return step.is_plain and any(rule.matches_command(words) for rule in rules)


def _first_match(rules: Iterable[Rule], act: _Act) -> Rule | None:
    return next((rule for rule in rules if _narrows(rule, act)), None)


def _narrows(rule: Rule, act: _Act) -> bool:
    effects = act.effects
    paths: set[Path] = set()
    if rule.is_for(act.tool):
        if rule.subject is None or (act.host and rule.matches_host(act.host)):
            return True
        if any(rule.matches_command(command.argv) for command in effects.programs):
            return True
        if act.sort != "command":
            paths |= effects.reads | effects.writes
    if rule.is_for("read"):
        # An edit shows the file's text, so what may not be read may not be edited either.
        shown = effects.writes if rule.subject else set()
        paths |= effects.reads | effects.lists | shown | {path for path in effects.mentions if os.path.lexists(path)}
    if rule.is_for("edit"):
        paths |= effects.writes
    return any(rule.matches_path(path, real_path(path)) for path in paths)
