import base64
import logging
import os
import re
import socket
import subprocess
import sys

import anyio
import pytest

from acp_agent.extensions.mcp.oauth import OAuthAccount, SignInError
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.loop.tools import ToolError
from acp_agent.settings_schema import validate
from tests.extensions.mcp.oauth_server import OAuthServer, browse
from tests.extensions.mcp.rig import FakeElicitor, connected, until
from tests.support.scripted import use


@pytest.fixture
def site():
    with OAuthServer() as server:
        yield server


async def approve(url):
    await anyio.to_thread.run_sync(browse, url, abandon_on_cancel=True)
    return True


async def accept(request):
    await approve(request["url"])
    return {"action": "accept"}


async def test_a_sign_in_elsewhere_is_picked_up_and_refreshed_and_stays_secret(site, tmp_path, caplog):
    caplog.set_level(logging.WARNING)
    caplog.set_level(logging.DEBUG, "acp_agent")
    settings = McpServerSettings(url=site.url)
    with OAuthServer() as other:
        async with connected(tmp_path, s=settings, other=McpServerSettings(url=other.url)) as rig:
            assert not rig.servers.tools() and rig.told("acp-agent mcp login s")
            assert not list(tmp_path.iterdir())
            await OAuthAccount(settings, tmp_path).sign_in(approve)
            await rig.servers.prepare()
            site.access.clear()
            assert (await use(rig.tool("ping"))).text == "pong"
            with pytest.raises(ToolError, match="Not for …"):
                await use(rig.tool("leak"))
            await rig.servers.servers["other"].reconnect()
    assert [grant["grant_type"] for grant in site.grants] == ["authorization_code", "refresh_token"]
    assert set(other.seen) == {None} and site.grants[0]["resource"] == site.url
    assert not [token for token in site.issued if token in caplog.text + str(rig.notices)]
    assert (tmp_path / "mcp-tokens").stat().st_mode & 0o077 == 0


async def test_the_editor_opens_the_sign_in_and_the_next_asks_for_the_scopes_that_a_call_lacked(site, tmp_path):
    editor = FakeElicitor(accept)
    async with connected(tmp_path, editor, s=McpServerSettings(url=site.url)) as rig:
        await until(lambda: rig.told("has connected"))
        with pytest.raises(ToolError, match="/mcp login s"):
            await use(rig.tool("write"))
        await rig.servers.servers["s"].sign_in()
        assert (await use(rig.tool("write"))).text == "pong"
        first, second = editor.requests
        assert first["url"].startswith(f"{site.origin}/authorization?") and "scope=write" in second["url"]
        assert editor.completed == [first["elicitationId"], second["elicitationId"]]
        assert await rig.servers.servers["s"].sign_out() == "Signed out."
        assert site.issued[-1] in site.revoked and not rig.servers.tools()


async def test_a_declined_sign_in_is_offered_once(site, tmp_path):
    async def decline(request):
        return {"action": "decline"}

    async with connected(tmp_path, editor := FakeElicitor(decline), s=McpServerSettings(url=site.url)) as rig:
        await until(lambda: rig.told("did not finish: it was declined"))
        await rig.servers.prepare()
        await anyio.wait_all_tasks_blocked()
        assert len(editor.requests) == 1 and not site.grants


async def test_a_sign_in_that_has_lapsed_fails_the_call_with_advice(site, tmp_path):
    settings = McpServerSettings(url=site.url)
    await OAuthAccount(settings, tmp_path).sign_in(approve)
    async with connected(tmp_path, s=settings) as rig:
        site.access.clear()
        site.refresh.clear()
        with pytest.raises(ToolError, match="/mcp login s"):
            await use(rig.tool("ping"))
        await OAuthAccount(settings, tmp_path).sign_in(approve)
        assert (await use(rig.tool("ping"))).text == "pong"


async def test_an_outage_during_a_refresh_is_named_and_keeps_the_sign_in(site, tmp_path):
    settings = McpServerSettings(url=site.url)
    await OAuthAccount(settings, tmp_path).sign_in(approve)
    async with connected(tmp_path, s=settings) as rig:
        site.access.clear()
        site.is_down = True
        with pytest.raises(ToolError, match="sign-in service is unavailable"):
            await use(rig.tool("ping"))
    async with connected(tmp_path, s=settings) as rig:
        assert rig.told("sign-in service is unavailable") and rig.told("503")
    assert await OAuthAccount(settings, tmp_path).token()


async def test_a_server_without_registration_needs_a_client_id(site, tmp_path):
    site.can_register = False
    with pytest.raises(SignInError, match=r"oauth\.client_id"):
        await OAuthAccount(McpServerSettings(url=site.url), tmp_path).sign_in(approve)
    with socket.create_server(("127.0.0.1", 0)) as free:
        oauth = {"client_id": "mine", "client_secret": "hush", "callback_port": free.getsockname()[1]}
    settings = validate(McpServerSettings, {"url": site.url, "oauth": oauth})
    await OAuthAccount(settings, tmp_path).sign_in(approve)
    assert site.grants[0]["redirect_uri"] == f"http://localhost:{oauth['callback_port']}/callback"
    site.access.clear()
    async with connected(tmp_path, s=settings) as rig:
        assert rig.tool("ping") and site.seen.count(f"Basic {base64.b64encode(b'mine:hush').decode()}") == 2


@pytest.mark.slow
def test_login_and_logout_in_a_terminal(site, tmp_path):
    (tmp_path / "config.toml").write_text(f'[mcp.tracker]\nurl = "{site.url}"')
    environ = {"PATH": os.defpath, "HOME": str(tmp_path), "ACP_AGENT_HOME": str(tmp_path), "BROWSER": "true"}
    command, options = [sys.executable, "-m", "acp_agent", "mcp"], {"env": environ, "cwd": tmp_path, "text": True}
    with subprocess.Popen([*command, "login", "tracker"], stdout=subprocess.PIPE, **options) as login:
        browse(next(line for line in login.stdout if re.match("http", line)).strip())
        assert "Signed in" in login.stdout.read() and login.wait() == 0
    assert subprocess.check_output([*command, "logout", site.url], **options) == "Signed out.\n" and site.revoked
    unknown = subprocess.run([*command, "login", "other"], capture_output=True, check=False, **options)
    assert unknown.returncode == 2 and "The servers here are: tracker" in unknown.stderr
