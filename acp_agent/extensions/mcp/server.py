"""Runs one MCP server for a session: connects, calls its tools, reports failures, and reconnects when it is needed.

`run` makes one connection after another. Between two of them it waits, in one of three states. A server that has
"stopped" is started again by the next request. One that has "failed" or "needs a sign-in" loses its tools, and waits
for `reconnect`.
"""

import json
import shlex
from collections.abc import Callable
from contextlib import closing, nullcontext
from functools import partial
from math import inf
from typing import Literal, TypeAlias

import anyio
import httpx2
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from acp_agent.extensions.folders import Unused
from acp_agent.extensions.mcp.connection import HttpTransport, McpConnection, StdioTransport
from acp_agent.extensions.mcp.listing import McpListing, McpTool, own_names, tool_name
from acp_agent.extensions.mcp.manager import McpServers
from acp_agent.extensions.mcp.oauth import OAuthAccount, SignInError, causes, refresh_outage
from acp_agent.extensions.mcp.questions import ServerQuestions
from acp_agent.extensions.mcp.results import message_content, tool_result
from acp_agent.extensions.server_process import Changes
from acp_agent.loop.messages import Content, Json, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.markdown import fenced
from acp_agent.notices import GivenNotices
from acp_agent.shortening import shorten
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.process.output import plain_text

START_SECONDS = 120  # `npx` and `uvx` may first download the server
MAX_RESTARTS = 3  # in a row, with no call answered between them
_CLOSING_SECONDS = 1
_MAX_REASON_LENGTH = 400
_MAX_TITLE_LENGTH = 160
_MIN_SECRET_LENGTH = 8
_MAY_HAVE_RUN = "The call may have had an effect."
_NEEDS_SIGN_IN = "it needs a sign-in (OAuth), or a key in its `headers`"

ServerState: TypeAlias = Literal["starting", "connected", "stopped", "failed", "needs a sign-in", "closed"]


class McpServer:
    def __init__(self, name: str, session: McpServers) -> None:
        self.name = name
        self.state: ServerState = "starting"
        self.reason = "the session has ended"  # why the last connection failed or ended
        self.listing = McpListing()
        self.tools: list[Tool] = []
        self._session = session
        self._settings = settings = session.found.servers[name]
        self.account = OAuthAccount(settings, session.config_dir) if settings.uses_oauth else None
        self._label = f"The MCP server “{name}”"
        self._sign_in_advice = f"To sign in, send `/mcp login {name}` or run `acp-agent mcp login {shlex.quote(name)}`"
        self._questions = ServerQuestions(name, settings.timeout, session.elicitor, self._report)
        self._connection: McpConnection
        self._changes = Changes()
        self._restarts = 0
        self._has_connected = False
        self._refused_token: str | None = None
        self._notices = GivenNotices()

    async def run(self) -> None:
        try:
            while True:
                await self._changes.until(lambda: self.state == "starting")
                await self._connect_and_serve()
        finally:
            self._enter("closed")

    async def started(self) -> None:
        await self._changes.until(lambda: self.state != "starting")

    async def reconnect(self) -> None:
        """End the connection if there is one, and wait until the next has opened or failed."""
        self._restarts, self._has_connected = 0, False
        if self.state == "connected":
            self._connection.ended.set()
        self._enter("starting")
        await self.started()

    async def prepare(self) -> None:
        """Call before each prompt. A sign-in that the user has made elsewhere is used, or else one is offered."""
        if self.state == "connected":
            await self._connection.catch_up()
        elif self.account and self.state == "needs a sign-in":
            if await self.account.token() not in (None, self._refused_token):
                await self.reconnect()
            elif "url" in self._questions.modes and self._notices.is_new("sign-in"):
                self._session.tasks.start_soon(self.sign_in)  # the user may take minutes

    async def sign_in(self, show_link: Callable[[str], None] | None = None) -> None:
        """The page opens through the editor if it can, and else goes to `show_link`. The outcome is reported."""

        async def open_url(url: str) -> bool:
            if show_link and "url" not in self._questions.modes:
                show_link(url)
                return True
            answer = await self._questions.show_link(f"{self._label} needs you to sign in.", url, "sign-in")
            return bool(answer["action"] == "accept")

        assert self.account
        self._notices.is_new("sign-in")  # so it is not offered again
        try:
            await self.account.sign_in(open_url)
        except SignInError as error:
            self._session.warn(f"The sign-in to the MCP server “{self.name}” did not finish: {error}.")
            return
        finally:
            self._questions.complete("sign-in")
        self._session.late.add(self.name)
        await self.reconnect()

    async def sign_out(self) -> str:
        """Returns what happened, for the user."""
        assert self.account
        try:
            outcome = await self.account.sign_out()
        except SignInError as error:
            return f"Could not sign out: {error}."
        await self.reconnect()
        return outcome

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> list[Content]:
        """Raises ToolError or TimeoutError."""
        answer = await self._request("prompts/get", {"name": name, "arguments": arguments})
        return await in_thread(message_content, answer)  # it may scale images

    def _tool(self, listed: McpTool) -> Tool:
        async def propose(arguments: Json) -> Action:
            """Some editors show only the title, so it holds as much of the arguments as fits."""
            given = ", ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
            title = shorten(f"{self.name}: {listed.name}{f' ({given})' if given else ''}", _MAX_TITLE_LENGTH)
            detail = fenced(json.dumps(arguments, indent=2, ensure_ascii=False), "json") if arguments else ""
            return Action(Proposal(title, "other", detail=detail), partial(self._call, listed, arguments))

        name = tool_name(self.name, listed.name)
        self._session.workspace.policy.own_names[name] = own_names(self.name, listed.name)
        # Nothing says what a call does, so calls keep the order that the model gave them.
        return Tool(name, listed.description, listed.schema, propose, sequential=True)

    async def _call(self, tool: McpTool, arguments: Json, invocation: Invocation) -> ToolResult:
        workspace, method, params = self._session.workspace, "tools/call", {"name": tool.name, "arguments": arguments}
        if tool.reads_resources:
            method, params = "resources/read" if arguments.get("uri") else "resources/list", arguments
        try:
            async with workspace.track_changes() if self._settings.command and not tool.read_only else nullcontext():
                answer = await self._request(method, params, invocation)
        except TimeoutError as error:
            return ToolResult.of(str(error), "timeout")
        with closing(workspace.logs.new_output()) as output:
            return await in_thread(tool_result, answer, invocation.max_bytes, output)

    async def _request(self, method: str, params: Json, invocation: Invocation | None = None) -> Json:
        """Raises ToolError, or TimeoutError after the server's `timeout`."""
        with self._questions.timed_request(invocation):
            for _ in range(2):
                connection = await self._connected()
                try:
                    result = await connection.request(method, params, invocation)
                except SessionNotFoundError:  # so nothing ran
                    connection.ended.set()
                except Exception as error:
                    raise ToolError(await self._explain(error)) from error
                else:
                    self._restarts = 0
                    return result
            raise ToolError(f"{self._label} keeps forgetting the session, so the call did not run.")
        raise TimeoutError(f"{self._label} gave no answer in {self._settings.timeout:g} s. {_MAY_HAVE_RUN}")

    async def _connected(self) -> McpConnection:
        await self._changes.until(lambda: self.state != "connected" or not self._connection.ended.is_set())
        if self.state == "stopped":
            self._restarts += 1
            self._enter("starting")
        await self.started()
        if self.state != "connected":
            raise ToolError(f"{self._label} is not available: {self.reason}. Go on without it.")
        return self._connection

    async def _explain(self, error: Exception) -> str:
        if self.account and self.account.needs_sign_in(error):
            self._report(f"it needs a new sign-in. {self._sign_in_advice}")
            return f"{self._label} needs the user to sign in, so the call did not run. {self._sign_in_advice}."
        if not isinstance(error, ConnectionError | ConnectionClosedError):
            return f"{self._label} failed the call: {self._redact(_describe(error))}"
        with anyio.move_on_after(_CLOSING_SECONDS):
            await self._changes.until(lambda: self.state != "connected")
        reason = "the connection broke" if self.state == "connected" else self.reason
        return f"{self._label} stopped: {reason}. {_MAY_HAVE_RUN}"

    async def _connect_and_serve(self) -> None:
        reason = f"it did not answer within {START_SECONDS} s"
        with anyio.move_on_after(START_SECONDS) as starting:
            reason = await self._try_each_way(starting)
        if starting.deadline == inf and self.state == "starting":
            return  # `reconnect` has ended it
        self.reason = self._redact(reason)[:_MAX_REASON_LENGTH].rstrip(".")
        if isinstance(transport := self._connection.transport, StdioTransport):
            self.reason += transport.last_words(self._redact)
        if self.account and reason == _NEEDS_SIGN_IN:
            self._refused_token = await self.account.token()
            self.reason += f". {self._sign_in_advice}"
        elif self._has_connected and self._restarts < MAX_RESTARTS:
            self._session.warn(f"{self._label} stopped: {self.reason}. It is tried again when next needed.")
            self._enter("stopped")
            return
        self._session.warn(f"{self._label} is not available: {self.reason}. Its tools are left out.")
        self._take_listing(McpListing())
        self._enter("needs a sign-in" if reason == _NEEDS_SIGN_IN else "failed")

    async def _try_each_way(self, starting: anyio.CancelScope) -> str:
        """Returns why the connection failed or ended."""
        sse = self._settings.sse
        # Some older servers exit when they get the probe, so those that fail at once get a second try without.
        for probe in (False,) if sse else (True, False):
            reason = await self._serve(starting, probe=probe, sse=sse)
            if starting.deadline == inf or reason == _NEEDS_SIGN_IN:
                return reason
        if not sse and self._connection.transport.suggests_sse:
            over_sse = await self._serve(starting, probe=False, sse=True)
            return over_sse if starting.deadline == inf or over_sse == _NEEDS_SIGN_IN else reason
        return reason

    async def _serve(self, starting: anyio.CancelScope, *, probe: bool, sse: bool) -> str:
        settings, workspace, reason = self._settings, self._session.workspace, "it closed the connection"
        transport = HttpTransport(settings, self.account, sse) if settings.url else StdioTransport(settings, workspace)
        self._connection = McpConnection(transport, self._questions)
        try:
            async with self._connection.open(self._take_listing, probe=probe):
                starting.deadline, self._has_connected = inf, True
                self._enter("connected")
                await self._connection.ended.wait()
        except Exception as error:
            if self.account and self.account.needs_sign_in(error):
                return _NEEDS_SIGN_IN
            if outage := refresh_outage(error):
                return outage
            reason = _describe(error)
        return f"it {transport.failure}" if transport.failure else reason

    def _enter(self, state: ServerState) -> None:
        if self.state != "closed":
            self.state = state
            self._changes.announce()

    def _take_listing(self, listing: McpListing) -> None:
        self.listing, self.tools = listing, [self._tool(each) for each in listing.tools]
        for problem in listing.problems:
            self._report(problem, Unused)
        if listing != McpListing() and self.name in self._session.late:
            self._session.late.remove(self.name)
            self._session.warn(f"{self._label} has connected. Its tools are available from the next prompt.")
        self._session.on_change()

    def _report(self, problem: str, kind: type[str] = str) -> None:
        if self._notices.is_new(problem):
            self._session.warn(kind(f"{self._label}: {problem}."))

    def _redact(self, text: str) -> str:
        """Remove terminal escapes, and anything that may be one of the server's keys."""
        settings, text = self._settings, plain_text(text.encode(errors="replace"))
        words = [word for value in settings.headers.values() for word in value.split()]
        for secret in (settings.url, *words, *settings.env.values(), self._connection.transport.sent_token):
            if len(secret) >= _MIN_SECRET_LENGTH:
                text = text.replace(secret, "…")
        return text


def _describe(error: BaseException) -> str:
    """The SDK's wrappers leave out what a network error says, such as which proxy or certificate is at fault."""
    network_errors = (cause for cause in causes(error) if isinstance(cause, httpx2.TransportError) and str(cause))
    first = next(network_errors, None) or next(causes(error))
    return refresh_outage(error) or str(first) or type(first).__name__
