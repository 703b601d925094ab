"""Carries out the policy's verdicts, asks the user about one call at a time, and tells the model what it may do."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Protocol, TypeAlias

import anyio

from acp_agent.changes.record import Coverage
from acp_agent.loop.events import Notice
from acp_agent.loop.hooks import Context, Hooks, Run
from acp_agent.loop.messages import Note, ToolCall
from acp_agent.loop.proposals import Access, Allow, Decision, Defer, Deny, FileChange, Location, Proposal
from acp_agent.loop.tools import Permit
from acp_agent.permissions.approver import Answer, ApprovalRequest
from acp_agent.permissions.grants import GrantsError, always_label
from acp_agent.permissions.paths import make_scratch_folder
from acp_agent.permissions.policy import Ask, Policy, Restriction, Verdict, because
from acp_agent.permissions.settings import Mode
from acp_agent.prompts import prompt
from acp_agent.shortening import whole_words
from acp_agent.workspace.process.environment import Environment
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.secrets import leads_to_secret
from acp_agent.workspace.text.diffs import Hunk, apply_hunks, hunks
from acp_agent.workspace.text.invisible import one_line

_FileHunk: TypeAlias = tuple[FileChange, Hunk]

QUESTIONS_BEFORE_HINT = 3
_SECONDS_BETWEEN_SCRATCH_CHECKS = 60
_NOT_COVERED = "/undo will not cover "
_MAX_GAPS = 3  # that a question names
_TAG = "mode"
_MAX_LIST_LENGTH = 500  # in characters; the description is part of every request


class Attendant(Protocol):
    """Whoever attends a session. Each front end is one."""

    can_ask: bool  # whether a request for approval can get an answer, now or after a pause

    async def approver(self, request: ApprovalRequest, /) -> Answer: ...

    def show(self, event: Notice) -> None: ...


class SecretKeeper(Protocol):
    async def before_reading(self, paths: Collection[Path], is_approved: Callable[[Path], bool]) -> None: ...

    def masked(self, proposal: Proposal, /) -> Proposal: ...


class Workplace(Protocol):
    """Where the calls would run."""

    roots: Roots
    environment: Environment
    may_have_sandbox: bool  # by the system and the settings

    @property
    def mode(self) -> Mode: ...

    async def refresh_mode(self) -> None:
        """Take over a narrower mode that the user chose in another window."""

    @property
    def masking(self) -> SecretKeeper: ...

    async def coverage(self, *, starts_now: bool) -> Coverage:
        """What undo could not bring back if a command ran now."""

    async def sandbox_ready(self) -> bool:
        """This starts the sandbox, so it is awaited only when a command would run there."""


class PermissionEnforcer(Hooks):
    """One per session. As a hook, it adds a note whenever what the model was last told of its rights is out of date."""

    def __init__(self, policy: Policy, user: Attendant, workplace: Workplace) -> None:
        self._policy, self._user, self._workplace = policy, user, workplace
        self.path_rules = policy.path_rules
        self._command_questions = 0
        self._scratch_made_at = -inf
        self._must_ask: dict[str, str] = {}  # a reason for each call id
        self._asking = anyio.Lock()

    def for_run(self, restriction: Restriction | None = None) -> Permit:
        """A Permit for one run. After a rejection that ends the run, it asks no more.

        A sub-agent's run may have a restriction. "no-edits" leaves commands to the normal policy.
        """
        return partial(self._decide, anyio.Event(), restriction)

    def require_approval(self, call_id: str, why: str) -> None:
        """Ask about this call even if the policy would allow it."""
        self._must_ask[call_id] = why

    def allows_host(self, host: str) -> bool:
        """Whether a sandboxed command may connect to the host without a question."""
        return isinstance(self._judge_host(host), Allow)

    def denies_host(self, host: str) -> bool:
        return isinstance(self._judge_host(host), Deny)

    async def transform_context(self, run: Run, context: Context) -> Context:
        text = await self.describe()
        notes = (each.text for each in reversed(run.context.messages) if isinstance(each, Note) and each.tag == _TAG)
        if text not in next(notes, run.context.system).split("\n"):  # the system prompt holds the first description
            await run.add(Note(_TAG, text))
        return context

    async def describe(self) -> str:
        """One line that tells the model what it may do now."""
        has_sandbox = await self._has_sandbox(mode := self._workplace.mode)
        text = self._description(mode, can_ask=self._user.can_ask, has_sandbox=has_sandbox)
        if (scratch := self._workplace.roots.scratch) and not (has_sandbox or mode == "read-only"):
            with suppress(OSError):
                if anyio.current_time() > self._scratch_made_at + _SECONDS_BETWEEN_SCRATCH_CHECKS:
                    make_scratch_folder(scratch)
                    self._scratch_made_at = anyio.current_time()
                text += " " + prompt("permissions/scratch", folder=scratch)
        return text

    def for_reader(self, system: str) -> str:
        """The system prompt for a read-only sub-agent, which the session's mode does not describe."""
        text = self._description("read-only", can_ask=False, has_sandbox=False)
        return re.sub(r"(?m)^Permission mode: .*", lambda _: text, system)

    def _description(self, mode: Mode, *, can_ask: bool, has_sandbox: bool) -> str:
        settings, allowed = self._policy.settings, self._allowed_unasked(mode, has_sandbox)
        otherwise = "read_only" if mode == "read-only" else "ask" if can_ask else "unattended"
        rest = "" if mode == "full-access" else prompt(f"permissions/otherwise_{otherwise}")
        sentences = [prompt("permissions/description", mode=mode, allowed=allowed, otherwise=rest).strip()]
        if has_sandbox:
            sentences.append(prompt("permissions/sandbox" if mode == "auto" else "permissions/sandbox_read_only"))
        if settings.ask:
            sentences.append(f"{'Always asked about' if can_ask else 'Denied'}: {_listed(settings.ask)}.")
        if settings.deny:
            sentences.append(f"Always denied: {_listed(settings.deny)}.")
        return " ".join(sentences)

    def _allowed_unasked(self, mode: Mode, has_sandbox: bool) -> str:
        if mode == "full-access":
            return "everything that no rule of the user's covers"
        allowed = ["reading and searching the project", "any command" if has_sandbox else "read-only commands"]
        if mode in ("accept-edits", "auto"):
            allowed.append("edits in the project")
        if self._policy.settings.allow and mode != "read-only":
            allowed.append(f"what these rules cover: {_listed(self._policy.settings.allow)}")
        return "; ".join(allowed)

    async def _has_sandbox(self, mode: Mode) -> bool:
        return mode in ("auto", "read-only") and await self._workplace.sandbox_ready()

    def _judge_host(self, host: str) -> Verdict:
        return self._policy.judge("bash", Proposal(host, "fetch", access=Access(hosts=(host,))), "auto")

    async def _decide(
        self, dismissed: anyio.Event, restriction: Restriction | None, call: ToolCall, proposal: Proposal
    ) -> Decision:
        judge = partial(self._judge, call, proposal, restriction, self._must_ask.pop(call.id, None))
        if not isinstance(verdict := await judge(), Ask):
            return await self._note_secrets(proposal, verdict, by_user=False)
        async with self._asking:
            if dismissed.is_set():
                return Deny(prompt("permissions/after_rejection"), by_user=True, ends_run=True)
            if not isinstance(verdict := await judge(), Ask):  # the answer to an earlier request has settled this one
                return await self._note_secrets(proposal, verdict, by_user=False)
            decision = await self._ask(call, proposal, verdict, restriction)
            if isinstance(decision, Deny) and decision.ends_run:
                dismissed.set()
            elif isinstance(decision, Allow):
                # The mode may have changed while the request was open. That never takes a command out of the sandbox.
                if isinstance(now := await judge(), Deny):
                    return now
                decision = replace(decision, sandbox=now.sandbox or verdict.sandbox)
            return await self._note_secrets(proposal, decision, by_user=True)

    async def _note_secrets(self, proposal: Proposal, decision: Decision, *, by_user: bool) -> Decision:
        """The model may see a secret file only if the user allowed a call or a rule that names it."""
        named = [each.path for each in proposal.locations if proposal.kind == "read"]
        named += proposal.access.read if proposal.access else ()
        paths = {*filter(leads_to_secret, map(Path, named)), *getattr(proposal.analysis, "reads", ())}
        if paths and isinstance(decision, Allow):
            await self._workplace.masking.before_reading(paths, lambda it: by_user or self._policy.allows_secret(it))
        return decision

    async def _judge(self, call: ToolCall, proposal: Proposal, limit: Restriction | None, why: str | None) -> Verdict:
        """With `why`, the call asks for that reason even if the policy allows it."""
        only_reads = proposal.kind == "read" and proposal.command is None and not proposal.changes
        if not only_reads or self._workplace.mode == "full-access":  # the other modes allow the same reads
            await self._workplace.refresh_mode()
        environ = await self._workplace.environment.get() if proposal.command is not None else {}
        mode = self._workplace.mode
        judge = partial(self._policy.judge, call.name, proposal, mode, limit, environ=environ, arguments=call.arguments)
        if only_reads:
            verdict = judge()  # this is faster than switching threads
        else:
            verdict = await anyio.to_thread.run_sync(partial(judge, has_sandbox=True), abandon_on_cancel=True)
            needs_sandbox = not isinstance(verdict, Deny) and verdict.sandbox
            if (needs_sandbox or (mode == "auto" and proposal.command)) and not await self._workplace.sandbox_ready():
                verdict = await anyio.to_thread.run_sync(judge, abandon_on_cancel=True)
            verdict = await self._minding_undo(proposal, verdict)
        if mode != self._workplace.mode:
            return await self._judge(call, proposal, limit, why)
        if why is None or isinstance(verdict, Deny):
            return verdict
        return Ask(because(why, verdict.why if isinstance(verdict, Ask) else ""), (), verdict.sandbox)

    async def _minding_undo(self, proposal: Proposal, verdict: Verdict) -> Verdict:
        """A question says what undo will not cover. Without a checkpoint, the sandbox is no reason to skip it."""
        if isinstance(verdict, Deny) or verdict == Allow() or verdict.sandbox == "read-only":
            return verdict
        if getattr(proposal.analysis, "is_read_only", True):  # as for anything that is not a command
            return verdict
        coverage = await self._workplace.coverage(starts_now=isinstance(verdict, Allow))
        gaps = [f"changes in {root}, since {reason}" for root, reason in coverage.roots.items()]
        if isinstance(verdict, Allow):
            return Ask(_NOT_COVERED + ", ".join(gaps), (), verdict.sandbox) if gaps else verdict
        names = _uncovered_names(proposal, coverage, self._workplace.roots, verdict.sandbox in ("project", "git"))
        gaps += names[:_MAX_GAPS] + ([f"{len(names) - _MAX_GAPS} more"] if names[_MAX_GAPS:] else [])
        why = because(verdict.why, _NOT_COVERED + ", ".join(gaps) if gaps else "")
        return Ask(why, () if coverage.roots and verdict.sandbox else verdict.grants, verdict.sandbox)

    async def _ask(self, call: ToolCall, proposal: Proposal, ask: Ask, restriction: Restriction | None) -> Decision:
        parts = await anyio.to_thread.run_sync(_hunks_of, proposal, abandon_on_cancel=True)
        why = one_line(ask.why)  # it may hold a file name, which the model chooses
        as_stored = self._workplace.masking.masked(proposal)
        request = ApprovalRequest(call, proposal, why, always_label(ask.grants), len(parts) > 1, as_stored)
        answer = await self._user.approver(request)
        if proposal.command is not None and self._workplace.mode in ("ask", "accept-edits") and answer != "unattended":
            self._command_questions += 1
            if self._command_questions == QUESTIONS_BEFORE_HINT and self._workplace.may_have_sandbox:
                self._user.show(Notice("Tip: in the mode `auto`, commands run in a sandbox without asking you."))
        match answer:
            case "allow" | "always":
                try:
                    for grant in ask.grants if answer == "always" and request.always else ():
                        await anyio.to_thread.run_sync(self._policy.grants.add, grant, abandon_on_cancel=True)
                except GrantsError as error:
                    self._user.show(Notice(f"{error} The call is allowed this once.", "warning"))
                return Allow()
            case "review_hunks" if request.offer_hunks:
                return await self._review(request, parts)
            case "defer":
                return Defer()
            case "unattended":
                has_sandbox = await self._has_sandbox(mode := self._workplace.mode)
                mode = "read-only" if restriction == "read-only" else "ask" if restriction else mode
                return Deny(prompt("permissions/unattended", allowed=self._allowed_unasked(mode, has_sandbox)))
        return self._rejection(proposal)

    async def _review(self, request: ApprovalRequest, parts: Sequence[_FileHunk]) -> Decision:
        accepted, proposal = [], request.proposal
        for number, (change, hunk) in enumerate(parts, 1):
            if self._workplace.mode == "read-only":
                return Deny(prompt("permissions/read_only"))
            title, place = f"Hunk {number} of {len(parts)}: {proposal.title}", Location(change.path, hunk.old_start + 1)
            shown = replace(proposal, title=title, locations=(place,), changes=_changes_of([(change, hunk)]))
            answer = await self._user.approver(ApprovalRequest(request.call, shown, request.why))
            if answer == "defer":
                return Defer()
            if answer in ("allow", "always"):
                accepted.append((change, hunk))
        if not accepted:
            return self._rejection(proposal)
        return Allow() if len(accepted) == len(parts) else Allow(_changes_of(accepted))

    def _rejection(self, proposal: Proposal) -> Deny:
        is_host = proposal.command is None and proposal.access and proposal.access.hosts  # its command is still running
        ends_run = not (is_host or self._policy.settings.continue_after_rejection)
        return Deny(prompt("permissions/rejected"), by_user=True, ends_run=ends_run)


def _uncovered_names(proposal: Proposal, coverage: Coverage, roots: Roots, is_confined: bool) -> list[str]:
    """What the command may change beyond undo's reach. In the sandbox, that is only what it asks to write."""
    asked = map(Path, proposal.access.write if proposal.access else ())
    written = sorted(map(real_path, asked if is_confined else proposal.analysis.writes))
    paths = [path for path in written if not (roots.contains(path) or path.is_relative_to("/dev"))]
    for path in (*coverage.repositories, *coverage.too_large):
        if any(path.is_relative_to(each) or each.is_relative_to(path) for each in written):
            paths.append(path)
    return list(dict.fromkeys(map(roots.display, paths if is_confined else [*paths, *coverage.too_large])))


def _hunks_of(proposal: Proposal) -> list[_FileHunk]:
    """Empty if a file is deleted: that may be half of a move, and accepting only that half would lose the file."""
    found = [[] if change.new is None else hunks(change.old or "", change.new) for change in proposal.changes]
    parts = [(change, hunk) for change, its in zip(proposal.changes, found, strict=True) for hunk in its]
    return parts if all(found) else []


def _changes_of(parts: Sequence[_FileHunk]) -> tuple[FileChange, ...]:
    """The edit as it would be with these hunks alone."""
    by_file = {change: [hunk for its, hunk in parts if its == change] for change in dict(parts)}
    return tuple(replace(change, new=apply_hunks(change.old or "", kept)) for change, kept in by_file.items())


def _listed(rules: Sequence[str]) -> str:
    return whole_words(", ".join(dict.fromkeys(rules)), _MAX_LIST_LENGTH)
