"""`acp-agent mcp login` and `logout`: OAuth sign-in to a remote MCP server."""

import os
import sys
import threading
import webbrowser
from argparse import Namespace
from pathlib import Path

import anyio

from acp_agent.cli.exit_status import Exit
from acp_agent.cli.screen import Screen
from acp_agent.config.home import Home, SetupError
from acp_agent.config.loading import load_config
from acp_agent.extensions.folders import ExtensionFolders
from acp_agent.extensions.mcp.oauth import OAuthAccount, SignInError
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.extensions.mcp.sources import gather_servers


def perform(arguments: Namespace) -> Exit:
    home, screen = Home(os.environ), Screen(sys.stdout)
    server = _find_server(home, arguments.cwd, arguments.name)

    async def open_url(url: str) -> bool:
        screen.line(f"Open this page to sign in, if your browser does not:\n{url}")
        sys.stdout.flush()
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()  # some browsers block until closed
        return True

    try:
        account = OAuthAccount(server, home.config_dir)
        if arguments.action == "logout":
            screen.line(anyio.run(account.sign_out))
        else:
            anyio.run(account.sign_in, open_url)
            screen.line("Signed in. Sessions that are open connect at their next prompt.")
    except SignInError as error:
        Screen(sys.stderr).line(f"Could not sign {'out' if arguments.action == 'logout' else 'in'}: {error}.", "red")
        return Exit.FAILED
    return Exit.DONE


def _find_server(home: Home, cwd: Path, name: str) -> McpServerSettings:
    config = load_config(home, cwd, os.environ)
    folders = ExtensionFolders(cwd, home.config_dir, home=Path.home(), environ=os.environ, trusted=config.trusted)
    found = gather_servers(folders, config.settings.mcp, (), os.environ)
    server = found.servers.get(name) or next((each for each in found.servers.values() if each.url == name), None)
    if server is None and name.lower().startswith(("http://", "https://")):
        server = McpServerSettings(url=name)
    if server is None:
        known = f"The servers here are: {', '.join(found.servers) or 'none'}."
        advice = "For a server that your editor provides, give its URL in place of the name."
        reasons = [*config.problems, *found.problems, *found.remarks]
        raise SetupError("\n".join([f"There is no MCP server “{name}”. {known} {advice}", *reasons]))
    if not server.uses_oauth:
        raise SetupError(f"“{name}” does not use OAuth: it is a local program, or has an `Authorization` header.")
    return server
