"""The `web_fetch` tool."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

import anyio

from acp_agent.loop.messages import Json, ToolResult
from acp_agent.loop.proposals import Allow, Defer, Deny, Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.permissions.hosts import host_of
from acp_agent.prompts import prompt

if TYPE_CHECKING:
    from acp_agent.tools.web_download import WebPage

MAX_REDIRECTS = 10
_MAX_URL_SHOWN = 200
_REMARK_BYTES = 200

_PARAMETERS: Json = {
    "type": "object",
    "properties": {"url": {"type": "string"}, "offset": {"type": "integer", "minimum": 0}},
    "required": ["url"],
    "additionalProperties": False,
}


def web_fetch_tool(limit: Callable[[], int]) -> Tool:
    async def propose(arguments: Json) -> Action:
        await anyio.to_thread.run_sync(import_module, "acp_agent.tools.web_download", abandon_on_cancel=True)
        from acp_agent.tools.web_download import normalized

        url = normalized(arguments["url"])
        return Action(_proposal(url), partial(_fetch, url, int(arguments.get("offset", 0)), limit))

    return Tool("web_fetch", prompt("tools/web_fetch"), _PARAMETERS, propose, kind="fetch")


def _proposal(url: str) -> Proposal:
    # The whole URL is in the title: its path and query are what leaves the machine.
    return Proposal(f"Fetch {url}", "fetch", url=url)


async def _fetch(url: str, offset: int, limit: Callable[[], int], invocation: Invocation) -> ToolResult:
    from acp_agent.tools.web_download import WebPage, download, web_client

    approved = {host_of(url)}
    async with web_client() as client:
        for _ in range(MAX_REDIRECTS + 1):
            answer = await download(client, url)
            if isinstance(answer, WebPage):
                return await anyio.to_thread.run_sync(_result, answer, offset, limit(), abandon_on_cancel=True)
            if host_of(answer.url) not in approved and (refusal := await _ask_to_follow(invocation, url, answer.url)):
                return refusal
            url = answer.url
            approved.add(host_of(url))
    raise ToolError(f"Gave up after {MAX_REDIRECTS} redirects.")


async def _ask_to_follow(invocation: Invocation, source: str, target: str) -> ToolResult | None:
    proposal = replace(_proposal(target), detail=f"{host_of(source)} redirects to {host_of(target)}.")
    moved = f"The page redirects to {target[:_MAX_URL_SHOWN]}, which was not fetched."
    match await invocation.ask(proposal):
        case Allow():
            return None
        case Deny(reason, by_user=by_user, ends_run=ends_run):
            return replace(ToolResult.of(f"{moved} {reason}", "rejected" if by_user else "denied"), terminate=ends_run)
        case Defer():
            return ToolResult.of(f"{moved} It needs an approval of its own: fetch that URL to ask for it.", "error")


def _result(page: WebPage, offset: int, max_bytes: int) -> ToolResult:
    from acp_agent.tools.web_download import MAX_DOWNLOAD_BYTES, text_of

    # The page must not be able to close the tag that marks it as untrusted.
    text = re.sub(r"<(?=\s*/?\s*untrusted-page)", "&lt;", text_of(page), flags=re.IGNORECASE)
    if offset and offset >= len(text):
        raise ToolError(f"The page has only {len(text)} characters; use a smaller offset.")
    framed = partial(prompt, "tools/web_page", url=page.url[:_MAX_URL_SHOWN], status=page.status)
    available = max(max_bytes - len(framed(text="").encode()) - _REMARK_BYTES, _REMARK_BYTES)
    shown = text[offset:].encode()[:available].decode("utf-8", "ignore")
    lines = [framed(text=shown)]
    if (end := offset + len(shown)) < len(text):
        lines.append(f"[Characters {offset}-{end} of {len(text)}. Use offset={end} for more.]")
    if not page.is_complete:
        lines.append(f"[Only the first {MAX_DOWNLOAD_BYTES:,} bytes were downloaded.]")
    return ToolResult.of("\n".join(lines), "error" if page.status >= 400 else "ok")
