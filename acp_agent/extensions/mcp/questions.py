"""Passes a server's questions on to the user. MCP and ACP both call this elicitation: a form, or a link to open."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from math import inf
from typing import Any

import anyio

from acp_agent.extensions.host import Elicitor
from acp_agent.loop.messages import Json, new_id
from acp_agent.loop.tools import Invocation


class ServerQuestions:
    """One per server, whose calls run one at a time. A question stops the open call's clocks, and ends with it."""

    def __init__(self, server: str, seconds: float, elicitor: Elicitor | None, report: Callable[[str], None]) -> None:
        self.modes = elicitor.modes if elicitor else ()
        self._server = server
        self._seconds = seconds
        self._elicitor = elicitor
        self._report = report
        self._invocation: Invocation | None = None
        self._timer = anyio.CancelScope()
        self._question = anyio.CancelScope()
        self._open_links: dict[str, str] = {}  # our id for each of the server's, which may clash with another server's
        self._one_at_a_time = anyio.Lock()

    @contextmanager
    def timed_request(self, invocation: Invocation | None) -> Iterator[None]:
        """Leaves the block when its time is up. The time starts again when the user has answered a question."""
        self._invocation = invocation
        try:
            with anyio.move_on_after(self._seconds) as self._timer:
                yield
        finally:
            self._invocation = None
            self._question.cancel()

    async def ask(self, params: Json) -> Json:
        """Answer the server's `elicitation/create`."""
        message = f"The MCP server “{self._server}” asks: {params.get('message', '')}"
        # ACP has no `enumNames`, and gives a choice its title in `oneOf`.
        for field in params.get("requestedSchema", {}).get("properties", {}).values():
            if (titles := field.pop("enumNames", ())) and len(titles) == len(field.get("enum", ())):
                field["oneOf"] = [{"const": value, "title": titles[at]} for at, value in enumerate(field.pop("enum"))]
        async with self._one_at_a_time:
            self._timer.deadline, self._question = inf, anyio.CancelScope()
            try:
                with self._question, self._invocation.waiting_for_person() if self._invocation else nullcontext():
                    if params.get("mode") != "url":
                        return await self._show(mode="form", message=message, requestedSchema=params["requestedSchema"])
                    return await self.show_link(message, params["url"], params.get("elicitationId") or new_id())
            finally:
                self._timer.deadline = anyio.current_time() + self._seconds
        return {"action": "cancel"}

    async def show_link(self, message: str, url: str, name: str) -> Json:
        if not url.lower().startswith(("https://", "http://")):
            self._report("it asked you to open a link that is not a web address, which was refused")
            return {"action": "decline"}
        self._open_links[name] = own_id = new_id()
        answer = await self._show(mode="url", message=message, url=url, elicitationId=own_id)
        if answer["action"] != "accept":
            self._open_links.pop(name, None)
        return {"action": answer["action"]}

    def complete(self, name: str) -> None:
        if self._elicitor and (own_id := self._open_links.pop(name, None)):
            self._elicitor.complete(own_id)

    def report_if_unsupported(self, params: Json) -> None:
        if (mode := params.get("mode") or "form") not in self.modes:
            what = "a link from it" if mode == "url" else "its form"
            self._report(f"it has a question for you, but {what} cannot be shown here")

    async def _show(self, **request: Any) -> Json:
        assert self._elicitor
        if self._invocation:
            request["toolCallId"] = self._invocation.call.id
        try:
            answer = await self._elicitor.elicit(request)
        except ConnectionError as error:
            self._report(f"the editor could not show its question ({error})")
            return {"action": "cancel"}
        if answer.get("action") == "accept":
            return {"action": "accept", "content": answer.get("content") or {}}
        return {"action": "decline" if answer.get("action") == "decline" else "cancel"}
