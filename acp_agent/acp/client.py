"""What the editor said of itself in `initialize`."""

from typing import NamedTuple

from acp_agent.acp.params import Params, table


class EditorInfo(NamedTuple):
    name: str = ""
    reads: bool = False
    writes: bool = False
    terminal: bool = False
    output_terminals: bool = False  # Zed's extension: terminals that show what the agent sends
    notices: bool = False
    compaction: bool = False
    subagents: bool = False
    forms: bool = False
    terminal_auth: bool = False
    older_terminal_auth: bool = False


def editor_info(params: Params) -> EditorInfo:
    can = table(params, "clientCapabilities")
    return EditorInfo(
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
        older_terminal_auth=bool(table(can, "_meta").get("terminal-auth")),
    )
