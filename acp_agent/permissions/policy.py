"""The one policy for every tool. It asks nobody and changes nothing.

The first of these that applies decides: a deny rule; read-only or a sub-agent's restriction; an ask rule; full access;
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
from acp_agent.permissions.paths import OUTSIDE, PRIVATE, PROTECTED, SECRET, PathClassifier
from acp_agent.permissions.rules import Rule
from acp_agent.permissions.scopes import grant_for
from acp_agent.permissions.settings import PermissionSettings
from acp_agent.prompts import prompt
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.secrets import is_protected, is_secret

Restriction: TypeAlias = Literal["read-only", "no-edits"]


@dataclass(frozen=True, slots=True)
class Ask:
    why: str = ""
    grants: tuple[Grant, ...] = ()  # what "always allow" would store; with them, the same call would not ask


Verdict: TypeAlias = Allow | Deny | Ask


@dataclass(frozen=True, slots=True)
class _Call:
    """A proposal, reduced to what the policy judges."""

    tool: str
    category: Literal["think", "read", "edit", "command", "fetch", "foreign"]
    effects: Effects
    host: str | None = None

    @property
    def is_read_only(self) -> bool:
        if self.category == "command":
            return self.effects.understood and not self.effects.steps
        return self.category in ("think", "read", "fetch")


class Policy:
    def __init__(
        self,
        classifier: PathClassifier,
        settings: PermissionSettings,
        grants: Grants,
        *,
        is_foreign: Callable[[str], bool] = lambda _: False,
        posix_shell: bool = True,
    ) -> None:
        self._classifier = classifier
        self._grants = grants
        self._is_foreign = is_foreign
        self._posix_shell = posix_shell
        self._allow = [Rule(text, classifier.roots, allows=True) for text in settings.allow]
        self._ask = [Rule(text, classifier.roots, allows=False) for text in settings.ask]
        self._deny = [Rule(text, classifier.roots, allows=False) for text in settings.deny]
        restricting = (*self._deny, *self._ask)
        self._read_rules = [
            rule for rule in restricting if rule.subject and rule.is_for("read", "grep", "find_files", "list_dir")
        ]

    def judge(self, tool: str, proposal: Proposal, mode: Mode, restriction: Restriction | None = None) -> Verdict:
        if mode == "full-access" and not (restriction or self._deny or self._ask):
            return Allow()
        call = self._describe(tool, proposal)
        if rule := _first_match(self._deny, call):
            return Deny(prompt("permissions/denied_by_rule", rule=rule.text))
        if restriction and not call.is_read_only and (restriction == "read-only" or call.category != "command"):
            return Deny(prompt("permissions/restricted"))
        if mode == "read-only" and not call.is_read_only:
            return Deny(prompt("permissions/read_only"))
        if rule := _first_match(self._ask, call):
            return Ask(f"your rule {rule.text} asks")
        if self._may_evade_rules(call):
            return Ask("it cannot be checked against your rules")
        return Allow() if mode == "full-access" else self._by_category(call, mode)

    def hides(self, path: Path) -> bool:
        """Whether a search has to skip this file, because reading it would be denied or would ask."""
        real = real_path(path)
        if any(rule.matches_path(path, real) for rule in self._read_rules):
            return True
        return self._classifier.is_private(real) and self._classifier.listing_risk(real) is not None

    def may_mention(self, path: Path) -> bool:
        """The user chose to mention the file, so only a deny rule can keep it out."""
        real = real_path(path)
        return not any(rule in self._deny and rule.matches_path(path, real) for rule in self._read_rules)

    def _describe(self, tool: str, proposal: Proposal) -> _Call:
        roots = self._classifier.roots
        paths = {roots.cwd / item.path for item in proposal.locations}
        paths |= {roots.cwd / change.path for change in proposal.changes}
        edits = bool(proposal.changes) or proposal.kind in ("edit", "delete", "move")
        effects = Effects(True, writes=paths) if edits else Effects(True, reads=paths)
        if proposal.command is not None:
            effects = effects_of(proposal.command, self._classifier, self._is_restricted)
            effects.understood &= self._posix_shell
        host = host_of(proposal.url) if proposal.url else None
        if self._is_foreign(tool):
            return _Call(tool, "foreign", effects, host)
        if proposal.command is not None:
            return _Call(tool, "command", effects)
        if edits:
            return _Call(tool, "edit" if paths else "foreign", effects)
        if proposal.kind == "fetch" and host:
            return _Call(tool, "fetch", effects, host)
        if proposal.kind in ("read", "search"):
            return _Call(tool, "read", effects)
        if proposal.kind == "think":
            return _Call(tool, "think", Effects(True))
        return _Call(tool, "foreign", effects, host)

    def _is_restricted(self, real: Path) -> bool:
        return self._classifier.is_private(real) or any(rule.matches_path(real, real) for rule in self._read_rules)

    def _may_evade_rules(self, call: _Call) -> bool:
        if call.effects.has_unknown_programs and any(rule.is_for(call.tool) for rule in (*self._deny, *self._ask)):
            return True
        return call.effects.has_unchecked_files and bool(self._read_rules)

    def _by_category(self, call: _Call, mode: Mode) -> Verdict:
        own_rules = [rule for rule in self._allow if rule.is_for(call.tool)]
        if call.category in ("command", "foreign") and any(rule.subject is None for rule in own_rules):
            return Allow()
        if why := next(self._risks(call), None):
            return Ask(why)
        match call.category:
            case "think" | "read":
                return Allow()
            case "edit":
                ruled = all(self._allowing(call, "edit", path) for path in call.effects.writes)
                return Allow() if ruled or mode == "accept-edits" else self._unless_granted([Grant("edits")])
            case "fetch":
                ruled = any(rule.matches_host(call.host or "") for rule in own_rules)
                return Allow() if ruled else self._unless_granted([Grant("host", call.host or "")])
            case "foreign":
                return self._unless_granted([Grant("tool", call.tool)])
            case "command":
                if not call.effects.understood or call.effects.has_unknown_programs:
                    return Ask()
                steps = [step for step in call.effects.steps if not _is_allowed(step, own_rules)]
                return self._unless_granted([grant_for(step, self._classifier.roots) for step in steps])

    def _unless_granted(self, needed: Sequence[Grant | None]) -> Verdict:
        if None in needed:
            return Ask()
        missing = tuple(grant for grant in dict.fromkeys(needed) if grant and grant not in self._grants)
        return Ask(grants=missing) if missing else Allow()

    def _risks(self, call: _Call) -> Iterator[str]:
        classifier, effects = self._classifier, call.effects
        checks = (
            (effects.writes, "edit", classifier.writing_risk),
            (effects.reads, "read", classifier.reading_risk),
            (effects.lists, "read", classifier.listing_risk),
            (effects.mentions, "edit", classifier.writing_risk),
        )
        for paths, family, risk_of in checks:
            for path in sorted(paths):
                risk = risk_of(path)
                if risk and not any(_overrides(rule, risk) for rule in self._allowing(call, family, path)):
                    yield classifier.explain(path, risk)
        if effects.has_unchecked_files:
            yield "it reaches too many files to check them for secrets"

    def _allowing(self, call: _Call, family: str, path: Path) -> list[Rule]:
        tools = (family,) if call.category == "command" else (family, call.tool)
        return [rule for rule in self._allow if rule.is_for(*tools) and rule.matches_path(path, real_path(path))]


def _overrides(rule: Rule, risk: str) -> bool:
    """An allow rule covers a secret or a protected file only if it names it. A wildcard is not enough."""
    subject = rule.subject or ""
    return {
        OUTSIDE: True,
        SECRET: is_secret(subject),
        PROTECTED: is_protected(PurePath(subject)),
        PRIVATE: subject != "" and "*" not in subject and os.path.isfile(os.path.expanduser(subject)),
    }[risk]


def _is_allowed(step: CommandEffect, rules: Iterable[Rule]) -> bool:
    words = [word.text for word in (*step.command.assignments, *step.command.words)]
    return step.is_plain and any(rule.matches_command(words) for rule in rules)


def _first_match(rules: Iterable[Rule], call: _Call) -> Rule | None:
    return next((rule for rule in rules if _covers(rule, call)), None)


def _covers(rule: Rule, call: _Call) -> bool:
    effects = call.effects
    paths: set[Path] = set()
    if rule.is_for(call.tool):
        if rule.subject is None or (call.host and rule.matches_host(call.host)):
            return True
        if any(rule.matches_command(command.argv) for command in effects.programs):
            return True
        if call.category != "command":
            paths |= effects.reads | effects.writes
    if rule.is_for("read"):
        # An edit shows the file's text, so what may not be read may not be edited either.
        shown = effects.writes if rule.subject else set()
        paths |= effects.reads | effects.lists | shown | {path for path in effects.mentions if os.path.lexists(path)}
    if rule.is_for("edit"):
        paths |= effects.writes
    return any(rule.matches_path(path, real_path(path)) for path in paths)
