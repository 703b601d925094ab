"""An editor as a session's front end."""

from collections.abc import Iterable

from acp_agent.acp.approver import EditorApprover
from acp_agent.acp.bridge import Bridge
from acp_agent.acp.client import Client
from acp_agent.acp.files import ClientFiles
from acp_agent.acp.offers import config_options
from acp_agent.acp.peer import Peer
from acp_agent.acp.profiles import profile_of
from acp_agent.acp.terminal import EditorShell
from acp_agent.loop.events import LoopEvent
from acp_agent.loop.messages import Json
from acp_agent.session.events import ChoicesChanged, SessionEvent
from acp_agent.session.session import Session
from acp_agent.workspace.local_shell import LocalShell
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.shell import Shell


class EditorFrontend:
    def __init__(self, peer: Peer, client: Client, session: Session) -> None:
        self._peer = peer
        self._client = client
        self._session = session
        self._profile = profile = profile_of(client.name, session.settings.clients)
        self._bridge = Bridge(self._send, client, profile)
        files = ClientFiles(peer, session.id, client, profile)
        self.files = files if files.can_read or files.can_write else None
        self.approver = EditorApprover(
            peer, session.id, profile, Roots(session.place.cwd), self._bridge.say, session.inbox.cancel_current
        )

    def shell(self, local: LocalShell) -> Shell:
        in_editor = self._client.terminal and self._profile.terminal
        return EditorShell(self._peer, self._session.id, local) if in_editor else local

    def show(self, event: SessionEvent) -> None:
        if isinstance(event, ChoicesChanged):
            self._send({"sessionUpdate": "config_option_update", "configOptions": config_options(self._session)})
        else:
            self._bridge.show(event)

    async def drain(self) -> None:
        await self._peer.drain()

    async def replay(self, transcript: Iterable[LoopEvent]) -> None:
        bridge = Bridge(self._send, self._client, self._profile, replay=True)
        for event in transcript:
            bridge.show(event)
            await self.drain()

    def _send(self, update: Json) -> None:
        self._peer.notify("session/update", {"sessionId": self._session.id, "update": update})
