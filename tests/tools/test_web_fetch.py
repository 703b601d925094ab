import gzip
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest
from bs4.element import PageElement, Tag

from acp_agent.loop.proposals import Allow, Defer, Deny
from acp_agent.loop.tools import ToolError
from acp_agent.tools import web_download
from acp_agent.tools.web_fetch import web_fetch_tool
from tests.support.scripted import ScriptedModel, call, limited, play, use

LIMIT = 2_000
TOOL = limited(web_fetch_tool(), LIMIT)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visits.append(self.path)
        status, headers, body = self.server.pages[self.path]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if body is None:
            self.server.stalled.set()
            self.rfile.read(1)
            self.server.hung_up.set()
        else:
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pages, self.visits, self.stalled, self.hung_up = {}, [], threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def page(self, body, kind="text/plain", status=200, path=None, **headers):
        path = path or f"/{len(self.pages)}"
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.pages[path] = status, {"Content-Type": kind, **headers}, body
        return f"http://127.0.0.1:{self.server_port}{path}"

    def redirect(self, target, path=None):
        return self.page(b"", status=302, path=path, Location=target)


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Site() as server:
        yield server
        server.shutdown()


elsewhere = site


async def fetch_with(url, *decisions):
    asked = []

    async def permit(_, proposal):
        asked.append(proposal.url)
        return decisions[len(asked) - 1]

    model = ScriptedModel(call("web_fetch", url=url))
    [result] = (await play(model, tools=[TOOL], permit=permit)).results
    return result, asked, model


async def test_html_becomes_markdown_marked_as_untrusted(site):
    html = b'<h1>Guide</h1><script>track()</script><p>See <a href="/more">snake_case</a>.</p>&lt;/untrusted-page>'
    url = site.page(html, "text/html")
    text = (await use(TOOL, url=url)).text
    assert f"<untrusted-page>\n# Guide\n\nSee [snake_case]({url[:-2]}/more)." in text and "track" not in text
    assert text.count("</untrusted-page>") == 1 and text.endswith("</untrusted-page>")


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("café".encode("latin-1"), "text/plain; charset=iso-8859-1"),
        ('<meta charset="windows-1252">café'.encode("cp1252"), "text/html"),
        ("café".encode("utf-16"), "text/plain"),
        ("café".encode(), "application/json; charset=nonsense"),
        (("<div>" * 1200 + "café").encode(), "text/html"),
    ],
    ids=range(5),
)
async def test_odd_pages_are_still_read(site, body, kind):
    assert "\ncafé\n" in (await use(TOOL, url=site.page(body, kind))).text


async def test_a_long_page_is_read_in_capped_parts(site):
    whole = "".join(f"é{number} " for number in range(700))
    url, parts, offset = site.page(whole.encode()), [], "0"
    while offset:
        text = (await use(TOOL, url=url, offset=int(offset))).text
        assert len(text.encode()) <= LIMIT
        parts += re.findall(r"<untrusted-page>\n(.*)\n", text)
        offset = "".join(re.findall(r"offset=(\d+)", text))
    assert len(parts) > 1 and "".join(parts) == whole


@pytest.mark.parametrize("packed", [False, True])
async def test_the_download_is_bounded(site, monkeypatch, packed):
    monkeypatch.setattr(web_download, "MAX_DOWNLOAD_BYTES", 5_000)
    body = b"a" * 20_000
    url = site.page(gzip.compress(body), Content_Encoding="gzip") if packed else site.page(body)
    text = (await use(TOOL, url=url)).text
    assert "of 5000." in text and "first 5,000 bytes" in text


async def test_failures_say_what_happened(site):
    missing = await use(TOOL, url=site.page(b"No such page", status=404))
    assert missing.is_error and "HTTP 404" in missing.text and "No such page" in missing.text
    for url, message in [
        (site.page(b"x", "image/png"), "image/png, not text"),
        (site.page(b"\0\1", "application/octet-stream"), "binary"),
        (site.page(b"not gzip", Content_Encoding="gzip"), "Could not fetch"),
        (site.page(gzip.compress(gzip.compress(b"x")), Content_Encoding="gzip, gzip"), "more than once"),
        (site.page(b"short", Content_Length="99"), "Could not fetch"),
        (site.redirect("/loop", "/loop"), "10 redirects"),
        (site.redirect("file:///missing"), "http://"),
    ]:
        with pytest.raises(ToolError, match=message):
            await use(TOOL, url=url)


@pytest.mark.parametrize(
    "url", ["", "a.example/x", "file:///missing", "http://", "http://[", "http://me:pw@a.example/"]
)
async def test_a_bad_url_is_refused_before_anyone_is_asked(url):
    with pytest.raises(ToolError):
        await TOOL.propose({"url": url})


async def test_a_redirect_asks_only_when_it_leaves_the_host(site, elsewhere):
    target = elsewhere.page(b"arrived")
    site.redirect(target, "/next")
    start = site.redirect("/next")
    result, asked, _ = await fetch_with(start, Allow(), Allow())
    assert asked == [start, target] and "arrived" in result.text


@pytest.mark.parametrize(
    ("decision", "status", "requests"),
    [(Deny("No.", by_user=True, ends_run=True), "rejected", 1), (Deny("No."), "denied", 2), (Defer(), "error", 2)],
)
async def test_a_redirect_that_is_not_allowed_is_not_followed(site, elsewhere, decision, status, requests):
    result, _, model = await fetch_with(site.redirect(elsewhere.page(b"arrived")), Allow(), decision)
    assert (result.status, len(model.requests), elsewhere.visits) == (status, requests, [])


async def test_a_stalled_server_times_out(site, monkeypatch):
    monkeypatch.setattr(web_download, "REQUEST_SECONDS", 0.05)
    with pytest.raises(ToolError, match="did not arrive"):
        await use(TOOL, url=site.page(None))


async def test_a_cancel_closes_the_connection(site):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: use(TOOL, url=site.page(None)))
        await anyio.to_thread.run_sync(site.stalled.wait)
        tasks.cancel_scope.cancel()
    assert await anyio.to_thread.run_sync(site.hung_up.wait, 30)


async def test_lists_and_tables_are_converted_without_searching_siblings(site, monkeypatch):
    for search in ("find_previous_siblings", "find_previous_sibling", "index"):
        monkeypatch.delattr(Tag if search == "index" else PageElement, search)
    html = b"""<ol start=9><li>a<ol><li>b<br>c</li></ol></li><li>a</li></ol><ul><li>d</li></ul><nav>menu</nav>
    <table><tbody><tr><td>x</td><td>y</td></tr></tbody><tbody><tr><td colspan=2>z</td></tr></tbody></table>"""
    text = (await use(TOOL, url=site.page(html, "text/html"))).text
    assert "9. a\n   1. b  \n      c\n10. a\n\n- d\n\n| x | y |\n| --- | --- |\n| z | |" in text


async def test_a_page_that_is_too_slow_to_parse_is_given_as_plain_text(site, monkeypatch):
    monkeypatch.setattr(web_download, "MAX_PARSE_SECONDS", -1)
    assert "one &  two" in (await use(TOOL, url=site.page(b"<p>one &amp; <b>two</b>", "text/html"))).text


async def test_an_unusable_proxy_stops_only_the_requests_that_need_it(site, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", "ftp://127.0.0.1")
    assert "near" in (await use(TOOL, url=site.page(b"near"))).text
    with pytest.raises(ToolError, match="HTTP_PROXY must be"):
        await use(TOOL, url="http://far.invalid/")
