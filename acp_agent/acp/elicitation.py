"""Shows the model's questions, and the forms and links of MCP servers, through `elicitation/create`."""

from collections.abc import Collection
from dataclasses import dataclass

from acp_agent.acp.params import table
from acp_agent.acp.rpc.peer import Peer, RpcError
from acp_agent.loop.messages import Json
from acp_agent.tools.ask_user import NotAsked, Question


@dataclass(frozen=True, slots=True)
class EditorAsker:
    peer: Peer
    session_id: str

    async def __call__(self, question: Question, /) -> list[str]:
        form = {"mode": "form", "message": question.text, "requestedSchema": _schema(question)}
        card = {"toolCallId": question.call_id} if question.call_id else {}
        try:
            result = await self.peer.request("elicitation/create", {"sessionId": self.session_id, **card, **form})
        except RpcError as error:
            raise NotAsked(str(error)) from error
        if table(result).get("action") != "accept":
            return []
        content = table(result, "content")
        chosen = content.get("choice")
        answers = [*(chosen if isinstance(chosen, list) else [chosen]), content.get("text")]
        return [answer.strip() for answer in answers if isinstance(answer, str) and answer.strip()]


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


def _schema(question: Question) -> Json:
    if not question.options:
        return {"type": "object", "properties": {"text": {"type": "string", "title": "Answer"}}, "required": ["text"]}
    one = {"type": "string", "enum": list(question.options)}
    choice = {"type": "array", "items": one} if question.multiple else one
    own_words = {"type": "string", "title": "Or in your own words"}
    return {"type": "object", "properties": {"choice": {**choice, "title": "Choose"}, "text": own_words}}
