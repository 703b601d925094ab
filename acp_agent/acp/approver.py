"""Asks the user about a tool call or a plan through `session/request_permission`.

Only a selected option counts as an answer. Whatever part of a request an editor would hide is first put in the chat,
so that nobody approves what they cannot see.
"""

import json
import logging
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, CalledProcessError
from tempfile import TemporaryDirectory
from typing import TypeVar

import anyio

from acp_agent.acp import cards
from acp_agent.acp.bridge import Bridge
from acp_agent.acp.rpc import RpcError
from acp_agent.json_values import table
from acp_agent.loop.messages import Json
from acp_agent.loop.proposals import FileChange, Proposal
from acp_agent.markdown import fenced, fenced_diff
from acp_agent.permissions.approver import Answer, ApprovalRequest
from acp_agent.session.frontend import PlanAnswer
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.process.programs import startable, which
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.text.diffs import ShownChange, line_counts, with_renames
from acp_agent.workspace.text.invisible import one_line, without_padding

log = logging.getLogger(__name__)
Choice = TypeVar("Choice", bound=str)

_MAX_VISIBLE_TITLE = 70  # VS Code's question is one line, and cuts off what does not fit

MAX_VIEWS = 5
OPENING_SECONDS = 5.0
_FOCUS_SECONDS = 0.5  # the command returns before the view has taken the focus
_MAX_NAME = 50


class EditorApprover:
    def __init__(self, bridge: Bridge, roots: Roots, cancel_prompt: Callable[[], None]) -> None:
        self._channel = bridge.channel
        self._profile = bridge.channel.profile
        self._say = bridge.say
        self._roots = roots
        self._cancel_prompt = cancel_prompt

    async def __call__(self, request: ApprovalRequest, /) -> Answer:
        card, options = self._card(request), self._options(request)
        if self._profile.request_shows != "everything":
            card, text = await in_thread(self._for_limited_editor, request, card)
            if text:
                self._say(text)
        # The editor's command finds the right window through the environment that the editor gave us.
        async with diff_view(self._profile.diff_command, os.environ, request.proposal.changes):
            return await self._ask(request.call.id, card, options) or "reject"

    async def approve_plan(self, request: ApprovalRequest) -> PlanAnswer:
        """Without an answer, the plan is kept for later."""
        edit_name = "Edit" if "form" in self._channel.client.elicits else "Edit, in my next message"
        edit_kind = "reject_once"
        if self._profile.one_option_per_kind:
            edit_kind = "allow_always"  # CodeCompanion has no key for `reject_always`
            self._say(f'"Always" here means: {edit_name}. It approves nothing.')
        options: dict[PlanAnswer, tuple[str, str]] = {
            "approve": ("Approve", "allow_once"),
            "cancel": ("Cancel", "reject_once"),  # an editor's reject key selects the first option of this kind
            "edit": (edit_name, edit_kind),
        }
        if self._profile.enter_answers:
            options = {"defer": ("Decide later", "reject_once"), **options}
        return await self._ask(request.call.id, cards.proposed(request.proposal, "", {}), options) or "defer"

    async def _ask(self, call_id: str, card: Json, options: Mapping[Choice, tuple[str, str]]) -> Choice | None:
        """`options` gives each choice's name and kind. None unless one of them was selected."""
        card = {"toolCallId": call_id, "status": "pending", **card}
        listed = [{"optionId": answer, "name": name, "kind": kind} for answer, (name, kind) in options.items()]
        try:
            result = await self._channel.request("session/request_permission", toolCall=card, options=listed)
        except RpcError as error:
            log.warning("The editor failed a permission request: %s", error)
            return None
        outcome = table(result, "outcome")
        if outcome.get("outcome") == "cancelled":  # this may arrive ahead of `session/cancel`, or without it
            self._cancel_prompt()
            await anyio.lowlevel.checkpoint()
        chosen = outcome.get("optionId") if outcome.get("outcome") == "selected" else None
        return next((choice for choice in options if choice == chosen), None)

    def _options(self, request: ApprovalRequest) -> dict[Answer, tuple[str, str]]:
        options: dict[Answer, tuple[str, str]] = {"allow": ("Allow", "allow_once")}
        if request.offer_hunks and not self._profile.one_option_per_kind:
            options["review_hunks"] = ("Review each hunk", "allow_once")
        if request.always:
            options["always"] = (request.always, "allow_always")
        reject: dict[Answer, tuple[str, str]] = {"reject": ("Reject", "reject_once")}
        return reject | options if self._profile.enter_answers else options | reject

    def _card(self, request: ApprovalRequest) -> Json:
        call, proposal = request.call, request.proposal
        card = cards.proposed(proposal, call.name, call.arguments)
        if len(proposal.changes) > 1 and not self._profile.names_diffs:
            card["content"].append(cards.diff_legend(proposal.changes, self._roots))
        if self._profile.wraps_titles:
            card["title"] = without_padding(proposal.command) if proposal.command else card["title"]
            if request.why:
                card["content"].append(cards.text_content(_warning(request)))
            return card
        if proposal.command:
            card["content"].insert(0, cards.text_content(fenced(without_padding(proposal.command), "sh")))
        card["title"] += _reason(request)
        return card

    def _for_limited_editor(self, request: ApprovalRequest, card: Json) -> tuple[Json, str]:
        """The card for an editor that shows only part of one, and the rest as text for the chat."""
        proposal, paragraphs = request.proposal, []
        is_one_edit = len(proposal.changes) == 1 and proposal.changes[0].new  # a deletion would look like emptying
        shows_the_diff = self._profile.request_shows == "one-diff" and is_one_edit
        if not shows_the_diff:
            # These editors show a title as plain text. The diffs go, or the user would take the first for all.
            card = card | {"title": one_line(proposal.title) + _counts(proposal) + _reason(request), "content": []}
        is_title_seen = not shows_the_diff and len(card["title"]) <= _MAX_VISIBLE_TITLE
        if request.why and not is_title_seen:
            paragraphs.append(_warning(request))
        if proposal.changes and not shows_the_diff:
            paragraphs.append(fenced_diff(proposal.changes, self._roots))
        if (target := proposal.command or proposal.url) and not (is_title_seen and target in card["title"]):
            paragraphs.append(fenced(without_padding(target), "sh" if proposal.command else ""))
        if request.always and self._profile.one_option_per_kind and not proposal.changes:
            paragraphs.append(f'"Always" here means: {cards.literal(request.always)}.')
        if proposal.detail:
            paragraphs.append(proposal.detail)
        return card, "\n\n".join(paragraphs)


def _reason(request: ApprovalRequest) -> str:
    return f" ({request.why})" if request.why else ""


def _warning(request: ApprovalRequest) -> str:
    return f"**Take care:** {cards.literal(request.why)}."


def _counts(proposal: Proposal) -> str:
    if not (counts := [line_counts(change.old, change.new) for change in with_renames(proposal.changes)]):
        return ""
    added, removed = map(sum, zip(*counts, strict=True))
    return f" (+{added} -{removed})"


@asynccontextmanager
async def diff_view(command: str, environ: Mapping[str, str], changes: Sequence[FileChange]) -> AsyncIterator[None]:
    """Opens VS Code's own diff view, for an extension that shows none. `command` takes `--diff OLD NEW`.

    The views open before the body runs, or they would take the keyboard from the question. Never fails.
    """
    with ExitStack() as cleanup:
        try:
            if changes and command and (program := await in_thread(_find_program, command, environ)):
                copies = TemporaryDirectory(prefix="acp-agent-diff-", ignore_cleanup_errors=True)
                folder = Path(cleanup.enter_context(copies))
                shown = with_renames(changes)[:MAX_VIEWS]
                with anyio.fail_after(OPENING_SECONDS):
                    for number, change in enumerate(reversed(shown)):  # so that the first ends up in front
                        sides = await anyio.to_thread.run_sync(_write_copies, folder / str(number), change)
                        argv, env = startable([str(program), "--diff", *sides], environ, folder)
                        await anyio.run_process(argv, env=env, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
                await anyio.sleep(_FOCUS_SECONDS)
        except (OSError, CalledProcessError) as error:  # a timeout is an OSError
            log.warning("The diff view did not open: %r", error)
        yield


def _find_program(command: str, environ: Mapping[str, str]) -> Path | None:
    """Over SSH or in a browser, `code` is a script of the server's. It may have another name, or be off PATH."""
    if command == "code" and "VSCODE_IPC_HOOK_CLI" in environ:
        with suppress(KeyError, IndexError, TypeError, ValueError):
            server = Path(json.loads(environ["VSCODE_NLS_CONFIG"])["defaultMessagesFile"]).parents[1]
            for script in server.glob("bin/remote-cli/*"):
                if found := which(str(script), {}, server):
                    return found
    return which(command, environ, Path.cwd())


def _write_copies(folder: Path, change: ShownChange) -> list[str]:
    """Both sides are copies, since the old text may be unsaved. The names keep their extension, for highlighting."""
    name = Path(re.sub(r"[^\w.-]", "_", Path(change.path).name)[-_MAX_NAME:])
    folder.mkdir()
    paths = []
    for side, text in {"now": change.old, "proposed": change.new}.items():
        path = folder / f"{name.stem}.{side}{name.suffix}"
        path.write_bytes((text or "").encode(errors="replace"))
        paths.append(str(path))
    return paths
