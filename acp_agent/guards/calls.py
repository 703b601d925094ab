"""What the guards need to know about a call: which one it is, and whether it changed anything."""

import hashlib
import json
import re

from acp_agent.loop.messages import Json, ToolMessage
from acp_agent.workspace.commands import Command, parse

JOB_TOOL = "job"

_CHANGING_COMMAND = re.compile(
    r"""(?: mv|cp|rm|mkdir|touch|ln|chmod|patch|tee|black|isort|rustfmt|ruff[ ]format|(?:cargo|go)[ ]fmt
          | git[ ](?:apply|checkout|switch|restore|reset|revert|stash|merge|rebase|pull|cherry-pick|mv|rm|clean)
          | (?:\S+[ ]-m[ ])?(?:pip3?|uv|uv[ ]pip|poetry|npm|pnpm|yarn|bun|cargo|go|go[ ]mod|bundle|composer)
            [ ](?:install|i|ci|add|remove|uninstall|sync|get|tidy|update)
          | (?:sed|perl)[ ](?:.*[ ])?(?:-\w*i\S*|--in-place\S*)
          | .*[ ]--(?:fix|write)
        )(?:[ ]|$)""",
    re.VERBOSE,
)


def fingerprint(name: str, arguments: Json) -> str:
    """Equal for calls that differ only in the order of their keys."""
    canonical = json.dumps([name, arguments], sort_keys=True, default=repr)
    return hashlib.sha256(canonical.encode()).hexdigest()


class ChangeDetector:
    """Says whether a call was a successful change. Show it each call once."""

    def __init__(self) -> None:
        self._presumed: set[str] = set()

    def changed(self, message: ToolMessage) -> bool:
        result, proposal = message.result, message.proposal
        if result.is_error:
            return False
        if result.changes:
            return any(change.old != change.new for change in result.changes)
        if proposal is None or proposal.changes:
            return False
        commands = parse(proposal.command).commands if proposal.command else ()
        if proposal.kind not in ("edit", "delete", "move") and not any(map(_changes_files, commands)):
            return False
        # Commands and foreign tools report no diff. Each is believed once, or repeating it would pass for progress.
        call = fingerprint(message.name, message.arguments)
        is_new = call not in self._presumed
        self._presumed.add(call)
        return is_new


def _changes_files(command: Command) -> bool:
    line = " ".join(command.argv[:1]).rpartition("/")[2] + "".join(f" {word}" for word in command.argv[1:])
    return any(redirect.writes for redirect in command.redirects) or _CHANGING_COMMAND.match(line) is not None
