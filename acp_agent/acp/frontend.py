"""An editor as a session's front end, with the small parts that reach its files and show its forms."""

from pathlib import Path
from typing import Any

import anyio

from acp_agent.acp.approver import EditorApprover
from acp_agent.acp.bridge import Bridge
from acp_agent.acp.capabilities import config_options
from acp_agent.acp.channel import Channel
from acp_agent.acp.client_info import REVIEW_CHANGED, ClientInfo
from acp_agent.acp.rpc import RpcConnection, RpcError
from acp_agent.acp.subagent_view import SubagentView
from acp_agent.acp.terminal import EditorShell
from acp_agent.json_values import table
from acp_agent.loop.events import MessageEnd, Notice, ToolEnd
from acp_agent.loop.messages import Aside, Json, ToolMessage, UserMessage
from acp_agent.loop.proposals import Proposal
from acp_agent.permissions.approver import Answer, ApprovalRequest
from acp_agent.session.events import ChoicesChanged, PromptEnded, SessionEvent, SubagentEvent, SubagentStarted
from acp_agent.session.frontend import Frontend, PlanAnswer
from acp_agent.session.session import Session
from acp_agent.tools.coordination import NotAsked, Question
from acp_agent.workspace.files.editor import EditorError, EditorQuirks
from acp_agent.workspace.process.shell import LocalShell, Shell
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.text.charsets import BOM, decode


class EditorFrontend(Frontend):
    can_ask = True

    def __init__(self, connection: RpcConnection, client: ClientInfo, session: Session) -> None:
        profile = client.profile(session.config.given.get("clients", {}))
        roots = Roots(session.spec.cwd)
        self._session = session
        self._channel = Channel(connection, session.id, client, profile)
        self._bridge = Bridge(self._channel)
        self._approver = EditorApprover(self._bridge, roots, session.inbox.cancel_current)
        self._subagents: dict[str, SubagentView] = {}  # by their cards
        self._uses_terminal = client.terminal and profile.terminal
        self.elicitor = elicitor = EditorElicitor(self._channel)
        self.asker = elicitor.ask if "form" in client.elicits else None
        files = ClientFiles(self._bridge, roots)
        self.files = files if files.can_read or files.can_write else None

    async def approver(self, request: ApprovalRequest, /) -> Answer:
        for subagent in self._subagents.values():
            if request.call.id in subagent.open_calls:
                with subagent.asking_about(request.call.id):
                    return await self._approver(request)
        return await self._approver(request)

    async def approve_plan(self, request: ApprovalRequest) -> PlanAnswer:
        return await self._approver.approve_plan(request)

    def shell(self, local: LocalShell) -> Shell:
        return EditorShell(self._channel, local) if self._uses_terminal else local

    def show(self, event: SessionEvent) -> None:
        match event:
            case ChoicesChanged():
                self._channel.update("config_option_update", configOptions=config_options(self._session))
                if event.mode:
                    self._channel.update("current_mode_update", currentModeId=self._session.mode)
            case MessageEnd(UserMessage() | Aside("user") as message) if self._channel.client.chat:
                self._bridge.echo(message)
            case SubagentStarted(card_id, title, task):
                self._subagents[card_id] = SubagentView(self._bridge, card_id, title)
                self._subagents[card_id].start(task)
            case SubagentEvent(card_id, own_event):
                self._subagents[card_id].show(own_event)
            case _:
                self._bridge.show(event)
        if self._session.spec.keeps_review and _may_change_files(event):
            self._channel.connection.notify(REVIEW_CHANGED, {"sessionId": self._session.id})

    async def drain(self) -> None:
        await self._channel.connection.drain()

    async def replay(self) -> None:
        store, bridge = self._session.store, Bridge(self._channel, replay=True)
        async for event in self._session.transcript():
            match event:
                case MessageEnd(ToolMessage(proposal=Proposal(title, "think")) as card):
                    if messages := await store.run(store.subagent, self._session.id, card.call_id):
                        SubagentView(bridge, card.call_id, title).replay(card, messages)
                        continue
            bridge.show(event)
            await self.drain()
        if self._channel.client.chat:  # it gets the unsent messages with the outline
            return
        for prompt in self._session.inbox.undelivered.values():
            bridge.echo(UserMessage((), as_sent=tuple(prompt.blocks), id=prompt.id))
            bridge.show(Notice("This message was not sent. Send it again if you still want it.", "warning"))


class ClientFiles:
    """Reads and writes files through the editor."""

    def __init__(self, bridge: Bridge, roots: Roots) -> None:
        client, profile = bridge.channel.client, bridge.channel.profile
        self._bridge = bridge
        self._roots = roots
        self.can_read = client.reads and profile.reads
        self.can_write = client.writes and profile.writes
        self.quirks = EditorQuirks(
            profile.restores_format, profile.plain_only, profile.adds_blank_line, profile.marks_writes, client.review
        )
        self._watches_tabs = self.can_read and profile.writes_behind_tabs

    async def read_text(self, path: Path) -> str:
        result = await self._request("fs/read_text_file", path)
        if not isinstance(result, dict) or not isinstance(text := result.get("content"), str):
            raise EditorError("the editor's response has no text")
        return text

    async def write_text(self, path: Path, text: str, base: str | None = None) -> str | None:
        goes_stale = self._watches_tabs and await self._has_unsaved_text(path)
        more = {"_meta": {"acp-agent": {"base": base}}} if base is not None and self.quirks.spares_typing else {}
        said = table(await self._request("fs/write_text_file", path, content=text, **more), "_meta", "acp-agent")
        if goes_stale:
            why = "the file on disk has both your unsaved text and the edit"
            advice = "Run **File: Revert File** in that tab before you type on."
            warning = f"Your tab of {self._roots.display(path)} is out of date: {why}. {advice}"
            self._bridge.show(Notice(warning, "warning"))
        if "formatted" not in said:
            return None
        return said["formatted"] if isinstance(said["formatted"], str) else text

    async def _has_unsaved_text(self, path: Path) -> bool:
        try:
            saved = decode(await anyio.Path(path).read_bytes())
            shown = (await self.read_text(path)).removeprefix(BOM)
            return saved is not None and saved.text.splitlines() != shown.splitlines()
        except (OSError, EditorError):
            return False

    async def _request(self, method: str, path: Path, **more: Any) -> Any:
        try:
            return await self._bridge.channel.request(method, path=str(path), **more)
        except RpcError as error:
            raise EditorError(str(error)) from error


class EditorElicitor:
    """Shows the model's questions, and the forms and links of MCP servers."""

    def __init__(self, channel: Channel) -> None:
        self.modes = channel.client.elicits
        self._channel = channel

    async def ask(self, question: Question, /) -> list[str]:
        form = {"mode": "form", "message": question.text, "requestedSchema": _schema(question)}
        try:
            result = await self.elicit(form | ({"toolCallId": question.call_id} if question.call_id else {}))
        except ConnectionError as error:
            raise NotAsked(str(error)) from error
        if result.get("action") != "accept":
            return []
        content = table(result, "content")
        chosen = content.get("choice")
        answers = [*(chosen if isinstance(chosen, list) else [chosen]), content.get("text")]
        return [answer.strip() for answer in answers if isinstance(answer, str) and answer.strip()]

    async def elicit(self, request: Json) -> Json:
        try:
            return table(await self._channel.request("elicitation/create", **request))
        except RpcError as error:
            raise ConnectionError(str(error)) from error

    def complete(self, elicitation_id: str) -> None:
        self._channel.connection.notify("elicitation/complete", {"elicitationId": elicitation_id})


def _may_change_files(event: SessionEvent) -> bool:
    match event:
        case ToolEnd(ToolMessage(proposal=Proposal(kind=kind))):
            return kind not in ("read", "search", "fetch")
    return isinstance(event, PromptEnded)


def _schema(question: Question) -> Json:
    if not question.options:
        return {"type": "object", "properties": {"text": {"type": "string", "title": "Answer"}}, "required": ["text"]}
    one = {"type": "string", "enum": list(question.options)}
    choice = {"type": "array", "items": one} if question.multiple else one
    own_words = {"type": "string", "title": "Or in your own words"}
    return {"type": "object", "properties": {"choice": {**choice, "title": "Choose"}, "text": own_words}}
