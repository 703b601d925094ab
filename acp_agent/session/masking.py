"""The one step that masks secrets in all that a model or the store is given.

Every run masks a message as it joins the context, so that the history never changes afterwards. The conversation masks
every event on its way to the store, file changes included. The editor and the checkpoints get the true changes.
"""

import json
import re
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from acp_agent.config.home import SetupError
from acp_agent.loop.events import LoopEvent, ToolEnd
from acp_agent.loop.hooks import Hooks, Run
from acp_agent.loop.messages import AssistantMessage, Json, Message, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.outcomes import AwaitingApproval
from acp_agent.loop.proposals import Proposal
from acp_agent.prompts import prompt
from acp_agent.session.base import SessionBase
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.masking.known import SecretFiles, start_of_file, values_in_file, values_in_variables
from acp_agent.workspace.masking.masker import MARKER, Masker
from acp_agent.workspace.secrets import is_secret, is_secret_name, leads_to_secret

T = TypeVar("T")
# The fields of events, messages and their parts that may hold a secret. Ids and paths have to stay true.
_TEXT_FIELDS = frozenset(
    {"message", "messages", "content", "text", "summary", "as_sent", "call", "arguments", "result", "outcome"}
    | {"proposal", "title", "command", "url", "detail", "changes", "observed", "old", "new"}
)
_MAX_READ_AHEAD = 20  # files of one command
# The file tools put the secret back, and the others write nothing.
_TAKE_MARKERS = ("edit", "write", "apply_patch", "grep", "session_search", "task", "todo_write", "ask_user")


class Masking(Hooks):
    """As a policy it comes first, so that the others see a result masked, and cut it only afterwards."""

    def __init__(self, session: SessionBase) -> None:
        self.masker = Masker(session.id, self.learn_files)
        self._session = session
        self._files = SecretFiles([session.spec.cwd, *session.spec.additional_directories])
        self.listings = self._files.listings
        self._scanning = threading.Lock()
        self._is_scanned = False
        self._learn_model_keys()
        self.masker.learn(values_in_variables(session.environ))

    def _learn_model_keys(self) -> None:
        session = self._session
        keys = [session.environ.get(name, "") for name in session.providers.key_variables]
        for provider in session.settings.providers.values():
            keys += [value.rpartition(" ")[2] for name, value in provider.headers.items() if is_secret_name(name)]
        with suppress(SetupError):
            keys += session.home.stored_keys().values()
        for key in filter(None, keys):
            self.masker.learn(values_in_variables({"KEY": key}, "model-key"))

    def learn_files(self, near_only: bool = False) -> None:
        """It blocks. With `near_only`, the search of a large project waits until something is read."""
        with self._scanning:
            self._learn_model_keys()
            self.masker.learn(self._files.new_values(near_only=near_only))
            self._is_scanned = not self._files.has_more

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
            await in_thread(self.learn_files)

    async def before_reading(self, paths: Collection[Path], is_approved: Callable[[Path], bool]) -> None:
        """A call is about to read these files, and may print so little of a secret that no pattern finds it."""

        def learn() -> None:
            for number, path in enumerate(paths):
                if leads_to_secret(path):
                    self.masker.learn(values_in_file(text := start_of_file(path)))
                    self.masker.approve(text if is_approved(path) else "")
                elif number < _MAX_READ_AHEAD:
                    self.masker.remember(start_of_file(path))

        await in_thread(learn)

    async def before_tool_call(self, run: Run, call: ToolCall) -> ToolResult | None:
        await self.ready()
        if call.name not in _TAKE_MARKERS and (marker := MARKER.search(json.dumps(call.arguments))):
            return ToolResult.of(prompt("permissions/marker_refused", marker=marker[0]), "error")
        return None

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        if message.name in ("bash", "job") or message.result.changes:  # there may be a new secret file
            await in_thread(self.learn_files)
        result = replace(message.result, content=self.masked(message.result.content))
        return result.with_remark(prompt("permissions/masked")) if MARKER.search(result.text) else result

    async def exported(self, transcript: Iterable[LoopEvent], *texts: str) -> list[str]:
        """An export may be committed or shared, so it masks also what the user let the model see."""
        await self.ready()
        for event in transcript:  # the file may be gone by now
            match event:
                case ToolEnd(ToolMessage(proposal=Proposal(title=title), result=ToolResult(status="ok") as result)):
                    if not result.changes and any(is_secret(word.strip("'\"")) for word in title.split()):
                        self.masker.learn(values_in_file(re.sub(r"(?m)^\d+\t", "", result.text)))
        return await in_thread(lambda: [*map(self.masker.mask_all, texts)])

    def message(self, message: Message) -> Message:
        """As a model may see it. What a result holds for the user stays as it is."""
        if not isinstance(message, ToolMessage):
            return self.masked(message)
        content = self.masked(message.result.content)
        if content is message.result.content:
            return message
        return replace(message, result=replace(message.result, content=content))

    def unsent(self, block: Json) -> Json:
        """A block of a waiting prompt, for the store. An attachment is masked only when read, so its link is kept."""
        match block:
            case {"type": "text"}:  # see `admit`
                return block
            case {"resource": {"uri": str(uri)}}:
                uri = self.masker.mask(uri)
                return {"type": "resource_link", "uri": uri, "name": uri.rpartition("/")[2]}
        return self.masked(block)

    def masked(self, value: T) -> T:
        """A text, JSON, a message or an event, with all that it holds. Without a secret, it is returned as it is."""
        masked: Any = value
        if isinstance(value, str):
            masked = self.masker.mask(value)
        elif isinstance(value, list | tuple):
            masked = type(value)(map(self.masked, value))
        elif isinstance(value, dict):
            base64 = "data" if value.get("type") == "image" else "blob"  # in which a marker would do harm
            masked = {name: each if name == base64 else self.masked(each) for name, each in value.items()}
        else:
            for name in _text_fields(masked.__class__):
                if (part := getattr(value, name)) and (masked_part := self.masked(part)) is not part:
                    masked = replace(masked, **{name: masked_part})
        return value if masked is value or masked == value else masked


@cache
def _text_fields(kind: type) -> tuple[str, ...]:
    if kind is AssistantMessage or not is_dataclass(kind):  # a model knows its words, and they may be signed
        return ()
    if kind is AwaitingApproval:  # its call is the model's own too
        return ("proposal",)
    return tuple(each.name for each in fields(kind) if each.name in _TEXT_FIELDS)
