"""The one step that masks secrets in all that a model or the store is given.

Every run masks a message as it joins the context, so that the history never changes afterwards. The conversation masks
every event on its way to the store, file changes included. The editor and the checkpoints get the true changes.
"""

import json
import re
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

import anyio

from acp_agent.config.home import SetupError
from acp_agent.loop.events import (
    AgentEnd,
    HistoryReplaced,
    LoopEvent,
    MessageEnd,
    Notice,
    ToolEnd,
    ToolProposed,
    ToolStart,
)
from acp_agent.loop.hooks import Hooks, Run
from acp_agent.loop.messages import (
    Aside,
    Content,
    Json,
    Message,
    Note,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from acp_agent.loop.outcomes import AwaitingApproval
from acp_agent.loop.proposals import FileChange, Proposal
from acp_agent.prompts import prompt
from acp_agent.session.base import SessionBase
from acp_agent.workspace.masking.known import (
    KnownValue,
    SecretFiles,
    start_of_file,
    values_in_file,
    values_in_variables,
)
from acp_agent.workspace.masking.masker import MARKER, Masker
from acp_agent.workspace.secrets import is_secret, is_secret_name, leads_to_secret

M = TypeVar("M", bound=Message)
_MAX_READ_AHEAD = 20  # files of one command
# The file tools put the secret back, and the others write nothing.
_TAKE_MARKERS = ("edit", "write", "apply_patch", "grep", "session_search", "task", "todo_write", "ask_user")


class Masking(Hooks):
    """As a policy it comes first, so that the others see a result masked, and cut it only afterwards."""

    def __init__(self, session: SessionBase) -> None:
        self.masker = Masker(session.id, self._learn_files)
        self._session = session
        self._files = SecretFiles([session.spec.cwd, *session.spec.additional_directories])
        self._scanning = threading.Lock()
        self._is_scanned = False
        self.masker.learn(self._model_keys())
        self.masker.learn(values_in_variables(session.environ))

    def _model_keys(self) -> Iterable[KnownValue]:
        session, providers = self._session, self._session.settings.providers.values()
        keys = [session.environ.get(name, "") for name in session.providers.key_variables]
        keys += [
            value.rpartition(" ")[2]
            for each in providers
            for name, value in each.headers.items()
            if is_secret_name(name)
        ]
        with suppress(SetupError):
            keys += session.home.stored_keys().values()
        return [value for key in keys for value in values_in_variables({"KEY": key}, "model-key")]

    async def begin_prompt(self, *, has_hooks: bool) -> None:
        """The search for secret files below the top can wait until something is read, which a hook may do at once."""
        await self._scan(tops_only=not has_hooks)
        self._is_scanned = has_hooks

    async def admit(self, blocks: list[Json]) -> None:
        """What the user types is meant for the model, unlike a secret that happens to be in an attachment."""
        for block in blocks:
            if block.get("type") == "text":
                self.masker.approve(str(block.get("text")))
            else:
                await self.ready()

    async def ready(self) -> None:
        """Know the project's secret files as they are in this prompt."""
        if not self._is_scanned:
            await self._scan()
            self._is_scanned = True

    async def _scan(self, *, tops_only: bool = False) -> None:
        await anyio.to_thread.run_sync(self._learn_files, tops_only, abandon_on_cancel=True)

    def _learn_files(self, tops_only: bool = False) -> None:
        with self._scanning:
            self.masker.learn([*self._model_keys(), *self._files.new_values(tops_only=tops_only)])

    async def before_reading(self, paths: Collection[Path], is_approved: Callable[[Path], bool]) -> None:
        """A call is about to read these files, and may print so little of a secret that no pattern finds it."""

        def learn() -> None:
            for number, path in enumerate(paths):
                if leads_to_secret(path):
                    self.masker.learn(values_in_file(text := start_of_file(path)))
                    self.masker.approve(text if is_approved(path) else "")
                elif number < _MAX_READ_AHEAD:
                    self.masker.remember(start_of_file(path))

        await anyio.to_thread.run_sync(learn, abandon_on_cancel=True)

    async def before_tool_call(self, run: Run, call: ToolCall) -> ToolResult | None:
        await self.ready()
        if call.name not in _TAKE_MARKERS and (marker := MARKER.search(json.dumps(call.arguments))):
            return ToolResult.of(prompt("permissions/marker_refused", marker=marker[0]), "error")
        return None

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        if message.name in ("bash", "job") or message.result.changes:  # there may be a new secret file
            await self._scan()
        result = replace(message.result, content=self._content(message.result.content))
        return result.with_remark(prompt("permissions/masked")) if MARKER.search(result.text) else result

    async def exported(self, transcript: Iterable[LoopEvent], *texts: str) -> list[str]:
        """An export may be committed or shared, so it masks also what the user let the model see."""
        await self.ready()
        for event in transcript:  # the file may be gone by now
            match event:
                case ToolEnd(ToolMessage(proposal=Proposal(title=title), result=ToolResult(status="ok") as result)):
                    if not result.changes and any(is_secret(word.strip("'\"")) for word in title.split()):
                        self.masker.learn(values_in_file(re.sub(r"(?m)^\d+\t", "", result.text)))
        return await anyio.to_thread.run_sync(lambda: [*map(self.masker.mask_all, texts)], abandon_on_cancel=True)

    def message(self, message: M) -> M:
        """As a model may see it. A model's own words stay: it knows them, and a provider may have signed them."""
        masked: Message = message
        match message:
            case UserMessage():
                masked = replace(message, content=self._content(message.content), as_sent=self._json(message.as_sent))
            case Note():
                masked = replace(
                    message, text=self.masker.mask(message.text), summary=self.masker.mask(message.summary)
                )
            case ToolMessage(result=result):
                masked = replace(message, result=replace(result, content=self._content(result.content)))
        return message if masked == message else cast(M, masked)

    def stored_message(self, message: Message) -> Message:
        if isinstance(message, Aside):
            return replace(message, text=self.masker.mask(message.text))
        if not isinstance(message := self.message(message), ToolMessage):
            return message
        changes, observed = self.changes(message.result.changes), self.changes(message.result.observed)
        result = replace(message.result, changes=changes, observed=observed)
        proposal = message.proposal and self.proposal(message.proposal)
        return replace(message, result=result, proposal=proposal, arguments=self._json(message.arguments))

    def stored_event(self, event: LoopEvent) -> LoopEvent:
        match event:
            case MessageEnd(message):
                return MessageEnd(self.stored_message(message))
            case ToolEnd(message):
                return ToolEnd(cast(ToolMessage, self.stored_message(message)))
            case HistoryReplaced(messages):
                return HistoryReplaced(tuple(map(self.stored_message, messages)))
            case ToolProposed(call, proposal) | ToolStart(call, proposal):
                return type(event)(replace(call, arguments=self._json(call.arguments)), self.proposal(proposal))
            case AgentEnd(AwaitingApproval(call, proposal)):
                return AgentEnd(AwaitingApproval(call, self.proposal(proposal)))
            case Notice(text):
                return replace(event, text=self.masker.mask(text))
        return event

    def proposal(self, proposal: Proposal) -> Proposal:
        title, command, url, detail = self._json((proposal.title, proposal.command, proposal.url, proposal.detail))
        changes = self.changes(proposal.changes)
        return replace(proposal, title=title, command=command, url=url, detail=detail, changes=changes)

    def changes(self, changes: Iterable[FileChange]) -> tuple[FileChange, ...]:
        return tuple(replace(each, old=self._json(each.old), new=self._json(each.new)) for each in changes)

    def _content(self, content: tuple[Content, ...]) -> tuple[Content, ...]:
        mask = self.masker.mask
        return tuple(replace(each, text=mask(each.text)) if isinstance(each, Text) else each for each in content)

    def _json(self, value: Any) -> Any:
        match value:
            case str():
                return self.masker.mask(value)
            case {"type": "image"} | {"blob": _}:  # base64, in which a marker would do harm
                return value
            case dict():
                return {name: self._json(each) for name, each in value.items()}
            case list() | tuple():
                return type(value)(map(self._json, value))
        return value
