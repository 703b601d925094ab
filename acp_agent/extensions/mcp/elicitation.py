"""What MCP servers need from a front end to ask the user something. Every session loads this, so it stays small."""

from collections.abc import Collection
from typing import Protocol

from acp_agent.loop.messages import Json


class Elicitor(Protocol):
    """A front end that can show forms or links."""

    @property
    def modes(self) -> Collection[str]:
        """Those of "form" and "url" that it can show."""

    async def elicit(self, request: Json) -> Json:
        """Takes and returns the fields of ACP's `elicitation/create`. Raises ConnectionError if it was not shown."""

    def complete(self, elicitation_id: str) -> None:
        """Say that the work behind a link is done."""
