"""Downloads a page for `web_fetch`, with limits, and converts it to text."""

import re
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from html import unescape
from textwrap import indent
from urllib.parse import urljoin

import anyio
import httpx2
from bs4 import BeautifulSoup, Tag, UnusualUsageWarning
from markdownify import MarkdownConverter

from acp_agent import __version__
from acp_agent.http_client import new_client
from acp_agent.loop.messages import ToolResult
from acp_agent.loop.proposals import Allow, Defer, Deny, Proposal
from acp_agent.loop.tools import Action, Invocation, ToolError
from acp_agent.permissions.rules import host_of
from acp_agent.prompts import prompt
from acp_agent.shortening import first_bytes
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.text.charsets import BOM, decode

MAX_DOWNLOAD_BYTES = 2_000_000  # after decompression
MAX_REDIRECTS = 10
REQUEST_SECONDS = 30.0
MAX_PARSE_SECONDS = 10.0  # of CPU time
_MAX_URL_SHOWN = 200
_REMARK_BYTES = 200

_HEADERS = {
    "User-Agent": f"acp-agent/{__version__}",
    "Accept": "text/markdown, text/html;q=0.9, text/plain;q=0.8, */*;q=0.1",
}
_TEXT_TYPE = re.compile(r"|text/.*|application/(.*[+-])?(json|xml|javascript|yaml|toml|sh|ndjson|octet-stream)")
_NOT_CONTENT = ["script", "style", "noscript", "template", "svg", "iframe", "nav"]

warnings.filterwarnings("ignore", category=UnusualUsageWarning)  # it warns about the page's markup, which is not ours


def fetch_action(given: str, offset: int, mask: Callable[[str], str]) -> Action:
    first = _normalized(given)

    async def run(invocation: Invocation) -> ToolResult:
        url, approved = first, {host_of(first)}
        async with new_client(headers=_HEADERS, timeout=None, follow_redirects=False) as client:
            for _ in range(MAX_REDIRECTS + 1):
                response, body = await _download(client, url)
                if response.next_request is None:
                    text = mask(await in_thread(_text_of, response, body))
                    return _result(response, text, offset, invocation.max_bytes, is_cut=len(body) > MAX_DOWNLOAD_BYTES)
                source, url = url, _normalized(str(response.next_request.url))
                if host_of(url) not in approved and (refusal := await _ask_to_follow(invocation, source, url)):
                    return refusal
                approved.add(host_of(url))
        raise ToolError(f"Gave up after {MAX_REDIRECTS} redirects.")

    # The whole URL is in the title: its path and query are what leaves the machine.
    return Action(Proposal(f"Fetch {first}", "fetch", url=first), run)


def _normalized(url: str) -> str:
    """The URL as it will be requested, so that the host that is approved is the host that is called."""
    try:
        parsed = httpx2.URL(url.strip())
    except (httpx2.InvalidURL, ValueError) as error:
        raise ToolError(f"{url[:200]!r} is not a valid URL: {error}") from error
    if host_of(str(parsed)) is None or b"%" in parsed.raw_host:
        raise ToolError(f"{url[:200]!r} is not a complete http:// or https:// URL.")
    if parsed.userinfo:
        raise ToolError("A URL with a user name or password is not fetched.")
    return str(parsed.copy_with(fragment=None))


async def _ask_to_follow(invocation: Invocation, source: str, target: str) -> ToolResult | None:
    detail = f"{host_of(source)} redirects to {host_of(target)}."
    moved = f"The page redirects to {target[:_MAX_URL_SHOWN]}, which was not fetched."
    match await invocation.ask(Proposal(f"Fetch {target}", "fetch", url=target, detail=detail)):
        case Allow():
            return None
        case Deny(reason, by_user=by_user, ends_run=ends_run):
            return replace(ToolResult.of(f"{moved} {reason}", "rejected" if by_user else "denied"), terminate=ends_run)
        case Defer():
            return ToolResult.of(f"{moved} It needs an approval of its own: fetch that URL to ask for it.", "error")


def _result(page: httpx2.Response, masked: str, offset: int, max_bytes: int, *, is_cut: bool) -> ToolResult:
    # The page must not be able to close the tag that marks it as untrusted.
    text = re.sub(r"<(?=\s*+/?\s*untrusted-page)", "&lt;", masked, flags=re.IGNORECASE)
    if offset and offset >= len(text):
        raise ToolError(f"The page has only {len(text)} characters; use a smaller offset.")
    framed = partial(prompt, "tools/web_page", url=str(page.url)[:_MAX_URL_SHOWN], status=page.status_code)
    available = max_bytes - len(framed(text="").encode()) - _REMARK_BYTES
    shown = first_bytes(text[offset:], max(available, _REMARK_BYTES))
    lines = [framed(text=shown)]
    if (end := offset + len(shown)) < len(text):
        lines.append(f"[Characters {offset}-{end} of {len(text)}. Use offset={end} for more.]")
    if is_cut:
        lines.append(f"[Only the first {MAX_DOWNLOAD_BYTES:,} bytes were downloaded.]")
    return ToolResult.of("\n".join(lines), "error" if page.is_error else "ok")


async def _download(client: httpx2.AsyncClient, url: str) -> tuple[httpx2.Response, bytes]:
    """The body stops just past the limit. httpx2 decompresses in small parts, so that also holds for a packed one."""
    body = bytearray()
    try:
        with anyio.fail_after(REQUEST_SECONDS):
            async with client.stream("GET", url) as response:
                if response.next_request:
                    return response, b""
                if not _TEXT_TYPE.fullmatch(media_type := _media_type(response)):
                    raise ToolError(f"{url} is {media_type[:80]}, not text.")
                if "," in response.headers.get("content-encoding", ""):  # unpacking that could block every session
                    raise ToolError(f"{url} is compressed more than once.")
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_DOWNLOAD_BYTES:
                        break
    except TimeoutError:
        raise ToolError(f"{url} did not arrive within {REQUEST_SECONDS:g} s.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise ToolError(f"Could not fetch {url}: {str(error) or type(error).__name__}") from error
    return response, bytes(body)


def _media_type(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


def _text_of(response: httpx2.Response, body: bytes) -> str:
    """HTML becomes Markdown, and other text stays as it is."""
    url, is_cut, body = str(response.url), len(body) > MAX_DOWNLOAD_BYTES, body[:MAX_DOWNLOAD_BYTES]
    try:
        as_labelled = body.decode(response.charset_encoding or "unknown", "replace").removeprefix(BOM)
        text: str | None = as_labelled.encode(errors="replace").decode()  # some codecs yield lone surrogates
    except (LookupError, ValueError):  # a page whose server names no known charset is read like a file
        text = decoded.text if (decoded := decode(body, is_cut=is_cut)) else None
    if text is None or "\0" in text:
        raise ToolError(f"{url} is binary, not text.")
    media_type = _media_type(response)
    unlabelled_html = not media_type and re.match(r"\s*<(!doctype html|html)", text, re.IGNORECASE)
    return _markdown(text, url) if "html" in media_type or unlabelled_html else text


class _Soup(BeautifulSoup):
    """Python's parser takes quadratic time on tags and comments that never end, so it gets a deadline."""

    def __init__(self, html: str) -> None:
        self.deadline = time.thread_time() + MAX_PARSE_SECONDS
        super().__init__(html, "html.parser")

    def handle_data(self, data: str) -> None:
        if time.thread_time() > self.deadline:
            raise TimeoutError
        super().handle_data(data)


class _Converter(MarkdownConverter):
    """Replaces the conversions that search an element's siblings, which takes quadratic time on a long page."""

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        bullet = "- "
        if el.parent and el.parent.name == "ol":
            start = str(el.parent.get("start"))
            number = int(start) if re.fullmatch(r"[0-9]{1,9}", start) else 1
            el.parent["start"], bullet = str(number + 1), f"{number}. "  # so the list counts its items
        return f"{bullet}{indent(text.strip(), ' ' * len(bullet)).lstrip()}\n" if text.strip() else "\n"

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        """Markdown needs a header, so a table's first row becomes that."""
        if (table := el.find_parent("table") or el).has_attr("data-has-header"):
            return f"|{text}\n"
        table["data-has-header"] = ""
        return f"|{text}\n|{' --- |' * text.count(' |')}\n"


def _markdown(html: str, url: str) -> str:
    try:
        soup = _Soup(html)
    except TimeoutError:
        return unescape(re.sub(r"<[^<>]*>", " ", html))
    for tag in soup.find_all(_NOT_CONTENT):
        tag.name = "script"  # which converts to nothing; removing a tag would search its siblings
    for name, attribute in (("a", "href"), ("img", "src")):
        for tag in soup.find_all(name, attrs={attribute: True}):
            target = str(tag[attribute])
            with suppress(ValueError):
                tag[attribute] = "" if target.startswith("data:") else urljoin(url, target)
    converter = _Converter(heading_style="ATX", escape_underscores=False, escape_asterisks=False)
    try:
        text = converter.convert_soup(soup)
    except RecursionError:
        text = "\n".join(each for each in soup.strings if not (each.parent and each.parent.name == "script"))
    return re.sub(r"\n{3,}", "\n\n", text).strip()
