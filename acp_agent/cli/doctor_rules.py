"""What `doctor` says about permission rules and shell hooks."""

from collections.abc import Iterator
from typing import Literal

from acp_agent.config.loading import Config
from acp_agent.extensions.folders import ExtensionFolders
from acp_agent.extensions.hooks.sources import find_hooks
from acp_agent.permissions.rules import rules_from
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.text.invisible import one_line

_VERBS = {"allow": "allows", "ask": "asks before", "deny": "denies"}


def rules_and_hooks(config: Config, folders: ExtensionFolders) -> Iterator[tuple[Literal["ok", "note"], str, str]]:
    """A state, a topic and a text for each."""
    roots = Roots(folders.cwd)
    for source, layer in config.layers.items():
        for kind, verb in _VERBS.items():
            for text in layer.get("permissions", {}).get(kind, ()):
                rules = rules_from([text], roots, allows=kind == "allow")
                effects = (f"{_VERBS['ask'] if rule.meaning.is_guess else verb} {rule.coverage}" for rule in rules)
                effect = "; ".join(dict.fromkeys(effects)) or "covers nothing, as there is no such tool here"
                is_sound = rules and not any(rule.meaning.problem for rule in rules)
                yield "ok" if is_sound else "note", "rule", one_line(f"{text} {effect} ({source})")
    hooks, problems = find_hooks(folders)
    for hook in hooks:
        event = f"{hook.event} for {hook.matcher}" if hook.matcher else hook.event
        yield "ok", "hook", one_line(f"{event} runs `{hook.command}` ({hook.source})")
    for problem in problems:
        yield "note", "hook", problem
