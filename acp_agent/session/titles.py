"""A session's title: its first prompt, until a generated one arrives or the user gives one."""

import logging

import anyio

from acp_agent.loop.messages import without_thinking
from acp_agent.loop.model import ModelError
from acp_agent.prompts import prompt
from acp_agent.session.conversation import Conversation
from acp_agent.session.events import TitleChanged
from acp_agent.session.models import Models
from acp_agent.store.sessions import SessionInfo, TitleSource, as_title, may_replace_title

_REQUEST_CHARACTERS = 2000
_SECONDS = 30
_MAX_TRIES = 3


class Titles:
    def __init__(self, conversation: Conversation, models: Models) -> None:
        self._conversation = conversation
        self._session = conversation.session
        self._models = models
        self.title: str | None = None
        self._source: TitleSource | None = None
        self._request = ""
        self._tries_left = _MAX_TRIES if self._session.settings.generate_titles else 0
        self._generating = anyio.CancelScope()

    def take_from(self, info: SessionInfo) -> None:
        self.title = info.title
        self._source = info.title_source
        self._request = self._request or info.title or ""

    def set(self, text: str, source: TitleSource) -> None:
        if (title := as_title(text)) and may_replace_title(self._source, source):
            self._session.store.set_title(self._session.id, title, source)
            self.title, self._source = title, source
            self._conversation.show(TitleChanged(title))

    def cancel_generation(self) -> None:
        """A prompt goes first, since a local server answers one request at a time."""
        self._generating.cancel()

    def name_after(self, text: str) -> None:
        """Only the first request for work counts; a command such as /help names nothing."""
        if self.title is None:
            self._request = text[:_REQUEST_CHARACTERS]
            self.set(text.strip() or "Untitled", "prompt")

    def start_generation(self) -> None:
        if self._source == "prompt" and self._tries_left > 0:
            self._session.in_background(self._generate)

    async def _generate(self) -> None:
        await self._session.inbox.wait_until_idle()
        self._tries_left -= 1
        with anyio.move_on_after(_SECONDS) as self._generating:
            try:
                reply = await self._models.ask(prompt("session/title"), self._request, None, quietly=True)
            except ModelError as error:
                self._tries_left = 0
                logging.getLogger(__name__).info("No title was generated: %s", error)
            else:
                self.set(without_thinking(reply.text).partition("\n")[0].strip("#*\"'`. "), "generated")
