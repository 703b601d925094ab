"""What is known about the client: what it advertised in `initialize`, and its profile."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from acp_agent.acp.params import Params, table
from acp_agent.config.clients import ClientProfile

_SPARSE_CHAT = {"shows_output": False, "idle_updates": False}
_NEOVIM = _SPARSE_CHAT | {"request_shows": "one-diff", "one_option_per_kind": True}
_ZED_TRAITS = ("restores_format", "wraps_titles", "follows_reads", "slow_to_listen")

# By `clientInfo.name`, the fields in which a known client differs from the default profile.
KNOWN_CLIENTS: dict[str, dict[str, Any]] = {
    "zed": dict.fromkeys(_ZED_TRAITS, True) | {"names_diffs": False},
    # It reads the disk but writes over the buffer, which loses unsaved text. Writing to the disk is safe: Neovim
    # reloads a clean buffer and asks about a changed one. The last two fields apply if a user turns writes back on.
    "CodeCompanion.nvim": _NEOVIM | {"reads": False, "writes": False, "plain_only": True, "adds_blank_line": True},
    "CodeCompanion.nvim+acp-agent": _NEOVIM | {"restores_format": True},  # editor-configs/codecompanion.lua
    "vscode-acp-client": _SPARSE_CHAT | {"terminal": False, "request_shows": "title", "diff_command": "code"},
}


class ClientInfo(NamedTuple):
    name: str = ""
    reads: bool = False
    writes: bool = False
    terminal: bool = False
    output_terminals: bool = False  # an extension of Zed's: terminals that display text from the agent
    notices: bool = False
    compaction: bool = False
    subagents: bool = False
    forms: bool = False
    terminal_auth: bool = False
    legacy_terminal_auth: bool = False  # the `_meta` form that came before `auth.terminal`

    def profile(self, settings: Mapping[str, ClientProfile]) -> ClientProfile:
        """The known client's profile, with the fields that the user has set for it."""
        overrides = next((each for name, each in settings.items() if name.lower() == self.name.lower()), None)
        fields = KNOWN_CLIENTS.get(self.name, {}) | (overrides.model_dump(exclude_unset=True) if overrides else {})
        return ClientProfile.model_construct(**fields)


def client_info(params: Params) -> ClientInfo:
    can = table(params, "clientCapabilities")
    return ClientInfo(
        name=str(table(params, "clientInfo").get("name", "")),
        reads=table(can, "fs").get("readTextFile") is True,
        writes=table(can, "fs").get("writeTextFile") is True,
        terminal=can.get("terminal") is True,
        output_terminals=table(can, "_meta").get("terminal_output") is True,
        notices=isinstance(table(can, "session").get("notices"), dict),
        compaction=isinstance(table(can, "session").get("compaction"), dict),
        subagents=isinstance(can.get("subagents"), dict),
        forms=isinstance(table(can, "elicitation").get("form"), dict),
        terminal_auth=table(can, "auth").get("terminal") is True,
        legacy_terminal_auth=bool(table(can, "_meta").get("terminal-auth")),
    )
