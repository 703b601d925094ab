"""The base of guards that judge a finished batch and then advise the model."""

from collections.abc import Sequence

from acp_agent.loop.hooks import Hooks
from acp_agent.loop.messages import Message, Note
from acp_agent.loop.state import Run


class Adviser(Hooks):
    def __init__(self) -> None:
        self._advice: list[Note] = []

    def advise(self, note: Note) -> None:
        self._advice.append(note)

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        advice, self._advice = self._advice, []
        return () if run.finishing else advice  # advice is not worth a request of its own
