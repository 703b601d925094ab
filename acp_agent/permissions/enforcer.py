"""Carries out the policy's verdicts, and asks the user about one call at a time."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio

from acp_agent.loop.messages import ToolCall
from acp_agent.loop.proposals import Allow, Decision, Defer, Deny, FileChange, Location, Proposal
from acp_agent.loop.tools import Permit
from acp_agent.permissions.approver import ApprovalRequest, Approver
from acp_agent.permissions.grants import Grant, Grants, GrantsError
from acp_agent.permissions.modes import Mode
from acp_agent.permissions.paths import PathClassifier
from acp_agent.permissions.policy import Ask, Policy, Restriction, Verdict
from acp_agent.permissions.settings import PermissionSettings
from acp_agent.prompts import prompt
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.text.diffs import Hunk, apply_hunks, hunks

log = logging.getLogger(__name__)

MAX_LABEL_LENGTH = 72


@dataclass(slots=True)
class _RunQuestions:
    """Shared by the calls of one run. Once a rejection has ended the run, the calls that still wait do not ask."""

    dismissed: bool = False


@dataclass(frozen=True, slots=True)
class _FileHunk:
    change: FileChange
    hunk: Hunk

    def as_proposal(self, proposal: Proposal, number: int, total: int) -> Proposal:
        """The edit as it would be with this hunk alone."""
        return replace(
            proposal,
            title=f"Hunk {number} of {total}: {proposal.title}",
            locations=(Location(self.change.path, self.hunk.old_start + 1),),
            changes=_accepted_changes([self]),
        )


class PermissionEnforcer:
    """One per session.

    `readable` gives folders outside the roots that may be read unasked, and `protected` the agent's own folders.
    `is_foreign` picks the tools of MCP servers and plugins, whose declared kind is not trusted. Without a
    `posix_shell`, no command is understood.
    """

    def __init__(
        self,
        roots: Roots,
        settings: PermissionSettings,
        grants: Grants,
        approver: Approver,
        mode: Callable[[], Mode],
        *,
        readable: Callable[[], Sequence[Path]] = lambda: (),
        protected: Sequence[Path] = (),
        is_foreign: Callable[[str], bool] = lambda _: False,
        posix_shell: bool = True,
    ) -> None:
        classifier = PathClassifier(roots, readable, protected)
        self._policy = Policy(classifier, settings, grants, is_foreign=is_foreign, posix_shell=posix_shell)
        self._grants = grants
        self._approver = approver
        self._mode = mode
        self._rejection_ends_run = not settings.continue_after_rejection
        self._asking = anyio.Lock()

    def for_run(self) -> Permit:
        """A Permit for one run. After a rejection that ends the run, it asks no more."""
        return partial(self._decide, _RunQuestions(), None)

    def restricted(self, restriction: Restriction) -> Permit:
        """Like `for_run`, for a sub-agent. "no-edits" leaves commands to the normal policy."""
        return partial(self._decide, _RunQuestions(), restriction)

    def hides(self, path: Path) -> bool:
        return self._policy.hides(path)

    def may_mention(self, path: Path) -> bool:
        return self._policy.may_mention(path)

    async def _decide(
        self, questions: _RunQuestions, restriction: Restriction | None, call: ToolCall, proposal: Proposal
    ) -> Decision:
        if not isinstance(verdict := await self._judge(call, proposal, restriction), Ask):
            return verdict
        async with self._asking:
            if questions.dismissed:
                return Deny(prompt("permissions/after_rejection"), by_user=True, ends_run=True)
            # The answer to an earlier request may have settled this one.
            if not isinstance(verdict := await self._judge(call, proposal, restriction), Ask):
                return verdict
            decision, grants = await self._ask(call, proposal, verdict)
            if isinstance(decision, Deny):
                questions.dismissed = decision.ends_run
            elif isinstance(decision, Allow):
                await anyio.to_thread.run_sync(self._remember, grants, abandon_on_cancel=True)
                # The mode may have changed while the request was open.
                if isinstance(verdict := await self._judge(call, proposal, restriction), Deny):
                    return verdict
            return decision

    async def _judge(self, call: ToolCall, proposal: Proposal, restriction: Restriction | None) -> Verdict:
        if proposal.kind == "read" and proposal.command is None and not proposal.changes:
            return self._policy.judge(call.name, proposal, self._mode(), restriction)  # faster than switching threads
        while True:
            mode = self._mode()
            verdict = await anyio.to_thread.run_sync(
                self._policy.judge, call.name, proposal, mode, restriction, abandon_on_cancel=True
            )
            if mode == self._mode():
                return verdict

    async def _ask(self, call: ToolCall, proposal: Proposal, ask: Ask) -> tuple[Decision, Sequence[Grant]]:
        parts = await anyio.to_thread.run_sync(_hunks_of, proposal, abandon_on_cancel=True)
        request = ApprovalRequest(call, proposal, ask.why, _always_label(ask.grants), offer_hunks=len(parts) > 1)
        match await self._approver(request):
            case "allow":
                return Allow(), ()
            case "always":
                return Allow(), ask.grants if request.always else ()
            case "review_hunks" if request.offer_hunks:
                return await self._review(request, parts), ()
            case "defer":
                return Defer(), ()
            case "unattended":
                return Deny(prompt("permissions/unattended")), ()
            case _:
                return self._rejection(), ()

    async def _review(self, request: ApprovalRequest, parts: Sequence[_FileHunk]) -> Decision:
        accepted = []
        for number, part in enumerate(parts, 1):
            if self._mode() == "read-only":
                return Deny(prompt("permissions/read_only"))
            shown = part.as_proposal(request.proposal, number, len(parts))
            answer = await self._approver(ApprovalRequest(request.call, shown, request.why))
            if answer == "defer":
                return Defer()
            if answer in ("allow", "always"):
                accepted.append(part)
        if not accepted:
            return self._rejection()
        return Allow() if len(accepted) == len(parts) else Allow(_accepted_changes(accepted))

    def _rejection(self) -> Deny:
        return Deny(prompt("permissions/rejected"), by_user=True, ends_run=self._rejection_ends_run)

    def _remember(self, grants: Sequence[Grant]) -> None:
        try:
            for grant in grants:
                self._grants.add(grant)
        except GrantsError as error:
            log.warning("%s The call is allowed this once.", error)


def _always_label(grants: Sequence[Grant]) -> str | None:
    """None where the scope cannot be said in a few words."""
    scopes = " and ".join(grant.label for grant in grants).replace("`", '"')  # buttons show no Markdown
    label = f"Always allow {scopes}"
    if grants and len(label) <= MAX_LABEL_LENGTH and label.isprintable():
        return label
    return "Always allow this exact command" if {grant.kind for grant in grants} == {"command"} else None


def _hunks_of(proposal: Proposal) -> list[_FileHunk]:
    """Empty if a file is deleted: that may be half of a move, and accepting only that half would lose the file."""
    parts = []
    for change in proposal.changes:
        found = hunks(change.old or "", change.new) if change.new is not None else []
        if not found:
            return []
        parts += [_FileHunk(change, hunk) for hunk in found]
    return parts


def _accepted_changes(parts: Sequence[_FileHunk]) -> tuple[FileChange, ...]:
    return tuple(
        replace(change, new=apply_hunks(change.old or "", (part.hunk for part in parts if part.change == change)))
        for change in dict.fromkeys(part.change for part in parts)
    )
