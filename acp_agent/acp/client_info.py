"""What is known about the client: what it advertised in `initialize`, its profile, and the state of its editor."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import anyio
from pydantic_core import ValidationError

from acp_agent.acp.params import absolute_path
from acp_agent.acp.rpc import Params, RpcConnection, RpcError
from acp_agent.config.settings import ClientProfile
from acp_agent.json_values import table
from acp_agent.session.base import BadInput
from acp_agent.settings_schema import field_types, validate

log = logging.getLogger(__name__)

REVIEW_CHANGED = "_acp-agent/review/changed"
ANSWER_SECONDS = 3.0

_CODECOMPANION = {
    "request_shows": "one-diff",
    "one_option_per_kind": True,
    "shows_output": False,
    "idle_updates": False,
}

# The profiles of clients that do not declare one, by `clientInfo.name`.
KNOWN_CLIENTS: dict[str, dict[str, Any]] = {
    "zed": {
        "restores_format": True,
        "marks_writes": True,
        "wraps_titles": True,
        "names_diffs": False,
        "follows_reads": True,
        "slow_to_listen": True,
    },
    # It reads the disk but writes over the buffer, which loses unsaved text. Writing to the disk is safe: Neovim
    # reloads a clean buffer and asks about a changed one. The last two fields apply if a user turns writes back on.
    "CodeCompanion.nvim": {
        **_CODECOMPANION,
        "reads": False,
        "writes": False,
        "plain_only": True,
        "adds_blank_line": True,
    },
    "CodeCompanion.nvim+acp-agent": {**_CODECOMPANION, "restores_format": True},  # editor-configs/codecompanion.lua
    "vscode-acp-client": {
        "terminal": False,
        "request_shows": "title",
        "diff_command": "code",
        "enter_answers": True,
        "writes_behind_tabs": True,
        "shows_output": False,
        "idle_updates": False,
    },
}


class ClientInfo:
    def __init__(self, params: Params) -> None:
        """`params` are those of `initialize`."""
        can = table(params, "clientCapabilities")
        ours = table(params, "_meta", "acp-agent")
        self.name = str(table(params, "clientInfo").get("name", ""))
        self.reads = table(can, "fs").get("readTextFile") is True
        self.writes = table(can, "fs").get("writeTextFile") is True
        self.terminal = can.get("terminal") is True
        self.output_terminals = table(can, "_meta").get("terminal_output") is True  # Zed's, which display our text
        self.notices = isinstance(table(can, "session").get("notices"), dict)
        self.compaction = isinstance(table(can, "session").get("compaction"), dict)
        self.subagents = isinstance(can.get("subagents"), dict)
        self.plan_operations = isinstance(can.get("plan"), dict)
        self.elicits = [mode for mode in ("form", "url") if isinstance(table(can, "elicitation").get(mode), dict)]
        self.terminal_auth = table(can, "auth").get("terminal") is True
        self.legacy_terminal_auth = bool(table(can, "_meta").get("terminal-auth"))  # it came before `auth.terminal`
        self.can_run_setup = self.terminal_auth or self.legacy_terminal_auth
        self.chat = ours.get("chat") is True  # it speaks our own `_acp-agent/chat` methods
        self.review = ours.get("review") is True  # it shows the project's pending changes
        self.editor = ours.get("editor") is True  # it serves our own `_acp-agent/editor` methods
        self.problems: list[str] = []  # with the profile that it declared
        self._declared: Params = {}
        if not isinstance(profile := ours.get("profile"), dict | None):
            self.problems.append("Ignored the profile that the editor declared: it must be an object.")
        # Field by field, since a client that is newer than the agent must still work.
        for name, value in table(profile).items():
            try:
                validate(ClientProfile, {name: value}, strict=True)
                self._declared[name] = value
            except ValidationError as invalid:
                is_known = name in field_types(ClientProfile)
                why = invalid.errors()[0]["msg"] if is_known else "this version of acp-agent does not know it"
                self.problems.append(f"Ignored `{name}` in the profile that the editor declared: {why}.")

    def profile(self, tables: Mapping[str, Params]) -> ClientProfile:
        """The user's `[clients]` tables outrank what the client declares, which outranks what is known of it."""
        users: Params = next((each for name, each in tables.items() if name.lower() == self.name.lower()), {})
        return validate(ClientProfile, {**KNOWN_CLIENTS.get(self.name, {}), **self._declared, **users})


class ClientState:
    """The `_acp-agent/editor/*` methods. docs/protocol.md describes them."""

    def __init__(self, connection: RpcConnection) -> None:
        self._connection = connection
        self.on_save: Callable[[Path, str | None], None] = lambda path, text: None

    async def unsaved_paths(self) -> list[Path] | None:
        files = await self._files("unsaved", {})
        return None if files is None else list(files)

    async def diagnostics(self, changed: Sequence[Path], seconds: float) -> dict[Path, Params] | None:
        asked = {"changed": list(map(str, changed)), "waitMs": round(seconds * 1000)}
        return await self._files("diagnostics", asked, seconds)

    async def _files(self, method: str, asked: Params, seconds: float = 0) -> dict[Path, Params] | None:
        try:
            with anyio.fail_after(seconds + ANSWER_SECONDS):
                result = await self._connection.request(f"_acp-agent/editor/{method}", asked)
            return {absolute_path(each["path"], "path"): each for each in result["files"]}
        except (RpcError, BadInput, TimeoutError, KeyError, TypeError) as error:
            log.warning("The editor gave no usable answer to %s: %r", method, error)
            return None
