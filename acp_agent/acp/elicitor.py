"""Shows an MCP server's forms and links in the editor."""

from collections.abc import Collection
from dataclasses import dataclass

from acp_agent.acp.params import table
from acp_agent.acp.rpc.peer import Peer, RpcError
from acp_agent.loop.messages import Json


@dataclass(frozen=True, slots=True)
class EditorElicitor:
    peer: Peer
    session_id: str
    modes: Collection[str]

    async def elicit(self, request: Json) -> Json:
        try:
            return table(await self.peer.request("elicitation/create", {"sessionId": self.session_id, **request}))
        except RpcError as error:
            raise ConnectionError(str(error)) from error

    def complete(self, elicitation_id: str) -> None:
        self.peer.notify("elicitation/complete", {"elicitationId": elicitation_id})
