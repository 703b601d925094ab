"""The editor as one session sees it: every message that goes through a channel carries that session's id."""

from contextvars import ContextVar
from typing import Any

from acp_agent.acp.client_info import ClientInfo
from acp_agent.acp.rpc import RpcConnection
from acp_agent.config.settings import ClientProfile

# A sub-agent shares its parent's tools, so only the running task tells whose request a read or a command is.
_current_child: ContextVar["Channel | None"] = ContextVar("current_child", default=None)


class Channel:
    def __init__(self, connection: RpcConnection, session_id: str, client: ClientInfo, profile: ClientProfile) -> None:
        self.connection = connection
        self.session_id = session_id
        self.client = client
        self.profile = profile
        self.has_ended = False  # of a sub-agent
        self._children: dict[str, str] = {}  # the ids of child sessions, by their cards

    def child(self, card_id: str) -> "Channel":
        self._children[card_id] = f"{self.session_id}-{card_id}"
        return Channel(self.connection, self._children[card_id], self.client, self.profile)

    def take_over_task(self) -> None:
        """Until it has ended, the requests of the running task go under this session, as the protocol requires."""
        _current_child.set(self)

    def requester(self) -> dict[str, str]:
        child = _current_child.get()
        return {"sessionId": child.session_id if child and not child.has_ended else self.session_id}

    async def request(self, method: str, /, **params: Any) -> Any:
        return await self.connection.request(method, self.requester() | params)

    def update(self, kind: str, /, **members: Any) -> None:
        # New content replaces the old, so each update of a sub-agent's card repeats the link to its session.
        if "content" in members and members.get("toolCallId") in self._children:
            link = {"type": "session", "sessionId": self._children[members["toolCallId"]]}
            members["content"] = [link, *members["content"]]
        update = {"sessionUpdate": kind, **members}
        self.connection.notify("session/update", {"sessionId": self.session_id, "update": update})
