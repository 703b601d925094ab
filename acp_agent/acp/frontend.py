"""An editor as a session's front end."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from acp_agent.acp.approver import EditorApprover
from acp_agent.acp.bridge import Bridge
from acp_agent.acp.capabilities import config_options
from acp_agent.acp.client_info import ClientInfo
from acp_agent.acp.elicitation import EditorAsker
from acp_agent.acp.rpc.peer import Peer, RpcError
from acp_agent.acp.subagent_view import SubagentView
from acp_agent.acp.terminal import EditorShell
from acp_agent.config.clients import ClientProfile
from acp_agent.loop.events import LoopEvent, MessageEnd
from acp_agent.loop.messages import Json, UserMessage
from acp_agent.permissions.approver import Answer, ApprovalRequest
from acp_agent.session.events import UNSPOKEN, ChoicesChanged, SessionEvent, SubagentEvent, SubagentStarted
from acp_agent.session.frontend import PlanAnswer
from acp_agent.session.session import Session
from acp_agent.workspace.files.editor import EditorError, EditorQuirks
from acp_agent.workspace.process.local_shell import LocalShell
from acp_agent.workspace.process.shell import Shell
from acp_agent.workspace.roots import Roots


class EditorFrontend:
    def __init__(self, peer: Peer, client: ClientInfo, session: Session) -> None:
        self._peer = peer
        self._client = client
        self._session = session
        self._profile = profile = client.profile(session.settings.clients)
        self._bridge = Bridge(self._send, client, profile)
        self._subagents = SubagentView(
            session.id, self._send_to, self._bridge, self._child_bridge if client.subagents else None
        )
        self.asker = EditorAsker(peer, session.id) if client.forms else None
        files = ClientFiles(peer, session.id, client, profile)
        self.files = files if files.can_read or files.can_write else None
        self._approver = EditorApprover(
            peer, session.id, profile, Roots(session.spec.cwd), self._bridge.say, session.inbox.cancel_current
        )

    async def approver(self, request: ApprovalRequest, /) -> Answer:
        with self._subagents.asking_about(request.call.id):
            return await self._approver(request)

    async def approve_plan(self, request: ApprovalRequest) -> PlanAnswer:
        return await self._approver.approve_plan(request, has_forms=self._client.forms)

    def shell(self, local: LocalShell) -> Shell:
        in_editor = self._client.terminal and self._profile.terminal
        return EditorShell(self._peer, self._session.id, local) if in_editor else local

    def show(self, event: SessionEvent) -> None:
        match event:
            case ChoicesChanged():
                self._send({"sessionUpdate": "config_option_update", "configOptions": config_options(self._session)})
            case SubagentStarted():
                self._subagents.start(event)
            case SubagentEvent():
                self._subagents.show(event)
            case _:
                self._bridge.show(event)

    async def drain(self) -> None:
        await self._peer.drain()

    async def replay(self, transcript: Iterable[LoopEvent]) -> None:
        bridge = Bridge(self._send, self._client, self._profile, replay=True)
        for event in transcript:
            if not _is_hidden(event):
                bridge.show(event)
                await self.drain()

    def _child_bridge(self, session_id: str) -> Bridge:
        return Bridge(partial(self._send_to, session_id), self._client, self._profile)

    def _send(self, update: Json) -> None:
        self._send_to(self._session.id, self._subagents.with_link(update))

    def _send_to(self, session_id: str, update: Json) -> None:
        self._peer.notify("session/update", {"sessionId": session_id, "update": update})


class ClientFiles:
    """Reads and writes through the editor."""

    def __init__(self, peer: Peer, session_id: str, client: ClientInfo, profile: ClientProfile) -> None:
        self._peer = peer
        self._session_id = session_id
        self.can_read = client.reads and profile.reads
        self.can_write = client.writes and profile.writes
        self.quirks = EditorQuirks(profile.restores_format, profile.plain_only, profile.adds_blank_line)

    async def read_text(self, path: Path) -> str:
        result = await self._request("fs/read_text_file", path)
        if not isinstance(result, dict) or not isinstance(text := result.get("content"), str):
            raise EditorError("the editor's response has no text")
        return text

    async def write_text(self, path: Path, text: str) -> None:
        await self._request("fs/write_text_file", path, content=text)

    async def _request(self, method: str, path: Path, **more: str) -> Any:
        try:
            return await self._peer.request(method, {"sessionId": self._session_id, "path": str(path), **more})
        except RpcError as error:
            raise EditorError(str(error)) from error


def _is_hidden(event: LoopEvent) -> bool:
    return (
        isinstance(event, MessageEnd) and isinstance(event.message, UserMessage) and event.message.as_sent == UNSPOKEN
    )
