"""Passes a server's questions on to the user. MCP and ACP both call this elicitation: a form, or a link to open."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, field
from math import inf
from typing import Any

import anyio

from acp_agent.extensions.host import Elicitor
from acp_agent.loop.messages import Json, new_id
from acp_agent.loop.tools import Invocation


@dataclass(eq=False, slots=True)
class _OpenRequest:
    invocation: Invocation | None
    timer: anyio.CancelScope
    seconds: float
    questions: set[anyio.CancelScope] = field(default_factory=set)


class ServerQuestions:
    """One per server. A question belongs to the latest open request: it stops that one's clocks, and ends with it."""

    def __init__(self, server: str, elicitor: Elicitor | None, report: Callable[[str], None]) -> None:
        self.modes = elicitor.modes if elicitor else ()
        self._server = server
        self._elicitor = elicitor
        self._report = report
        self._requests: list[_OpenRequest] = []
        self._open_links: dict[str, str] = {}  # our id for each of the server's, which may clash with another server's
        self._one_at_a_time = anyio.Lock()

    @contextmanager
    def timed_request(self, seconds: float, invocation: Invocation | None) -> Iterator[None]:
        """Leaves the block after `seconds`. The time starts again when the user has answered a question."""
        request = _OpenRequest(invocation, anyio.move_on_after(seconds), seconds)
        self._requests.append(request)
        try:
            with request.timer:
                yield
        finally:
            self._requests.remove(request)
            for question in request.questions:
                question.cancel()

    @asynccontextmanager
    async def waiting_for_user(self) -> AsyncIterator[None]:
        request = self._requests[-1] if self._requests else _OpenRequest(None, anyio.CancelScope(), inf)
        request.questions.add(scope := anyio.CancelScope())
        request.timer.deadline = inf
        try:
            with scope, request.invocation.waiting_for_person() if request.invocation else nullcontext():
                yield
        finally:
            request.questions.remove(scope)
            if not request.questions:
                request.timer.deadline = anyio.current_time() + request.seconds

    async def ask(self, params: Json) -> Json:
        """Answer the server's `elicitation/create`."""
        message = f"The MCP server “{self._server}” asks: {params.get('message', '')}"
        async with self.waiting_for_user(), self._one_at_a_time:
            if params.get("mode") == "url":
                return await self.show_link(message, str(params.get("url")), params.get("elicitationId") or new_id())
            schema = _form_schema(params["requestedSchema"])
            return await self._show({"mode": "form", "message": message, "requestedSchema": schema})
        return {"action": "cancel"}

    async def show_link(self, message: str, url: str, name: str) -> Json:
        if not url.lower().startswith(("https://", "http://")):
            self._report("it asked you to open a link that is not a web address, which was refused")
            return {"action": "decline"}
        self._open_links[name] = own_id = new_id()
        answer = await self._show({"mode": "url", "message": message, "url": url, "elicitationId": own_id})
        if answer["action"] != "accept":
            self._open_links.pop(name, None)
        return {"action": answer["action"]}

    async def show_required_links(self, links: list[Any]) -> str:
        """For a server that refused a request until the user has visited some pages. Returns what to tell the model."""
        links = [link for link in links if isinstance(link, dict)]
        if "url" not in self.modes:
            pages = "; ".join(f"{link.get('url')} ({link.get('message')})" for link in links)
            return f"the user must first visit {pages}. Tell them, and call again when they are done"
        for link in links:
            if (await self.ask({**link, "mode": "url"}))["action"] != "accept":
                return "it needs the user to visit a page first, and they declined"
        return "it needs the user to finish on a page that they have now opened. Call again when they are done"

    def complete(self, name: str) -> None:
        if self._elicitor and (own_id := self._open_links.pop(name, None)):
            self._elicitor.complete(own_id)

    def report_if_unsupported(self, params: Json) -> None:
        if (mode := params.get("mode") or "form") not in self.modes:
            what = "a link from it" if mode == "url" else "its form"
            self._report(f"it has a question for you, but {what} cannot be shown here")

    async def _show(self, request: Json) -> Json:
        assert self._elicitor
        if self._requests and (invocation := self._requests[-1].invocation):
            request["toolCallId"] = invocation.call.id
        try:
            answer = await self._elicitor.elicit(request)
        except ConnectionError as error:
            self._report(f"the editor could not show its question ({error})")
            return {"action": "cancel"}
        if answer.get("action") == "accept":
            return {"action": "accept", "content": answer.get("content") or {}}
        return {"action": "decline" if answer.get("action") == "decline" else "cancel"}


def _form_schema(schema: Json) -> Json:
    """The two protocols' forms differ only in MCP's older way of giving titles to choices."""
    fields = {}
    for name, given in schema.get("properties", {}).items():
        match given:
            case {"enum": list(values), "enumNames": list(titles), **rest} if len(values) == len(titles):
                choices = [{"const": value, "title": title} for value, title in zip(values, titles, strict=True)]
                fields[name] = {**rest, "oneOf": choices}
            case _:
                fields[name] = given
    return {"type": "object", "properties": fields} | {key: schema[key] for key in ("required",) if key in schema}
