"""How editors depart from the protocol: one row each. An unknown one is taken at its word."""

from collections.abc import Mapping
from typing import NamedTuple

from acp_agent.config.clients import ClientSettings, RequestShows


class Profile(NamedTuple):
    reads: bool = True  # these three: use what it advertises
    writes: bool = True
    terminal: bool = True
    restores_format: bool = False  # these three: see FileHabits
    plain_only: bool = False
    adds_blank_line: bool = False
    request_shows: RequestShows = "everything"  # of a permission request; the rest goes into the chat
    diff_command: str = ""  # opens a diff view, given `--diff OLD NEW`
    one_option_per_kind: bool = False  # it shows an option's kind in place of its name
    shows_output: bool = True  # of a command, in its card
    idle_updates: bool = True  # it shows messages that come between turns
    wraps_titles: bool = False  # it shows a command's title whole, but cuts off the long lines of a fence
    names_diffs: bool = True  # it says which file each diff in a card belongs to
    follows_reads: bool = False  # it moves a following user's view to the top of each file that is read
    slow_to_listen: bool = False  # it loses the commands that are announced just after a load


_CODECOMPANION = Profile(request_shows="one-diff", one_option_per_kind=True, shows_output=False, idle_updates=False)

PROFILES = {
    "zed": Profile(restores_format=True, wraps_titles=True, names_diffs=False, follows_reads=True, slow_to_listen=True),
    # Its reads give the disk, while its writes replace the buffer. On the disk we cannot overwrite unsaved text:
    # Neovim reloads a clean buffer and asks about a changed one. The habits matter if a user turns the files back on.
    "CodeCompanion.nvim": _CODECOMPANION._replace(reads=False, writes=False, plain_only=True, adds_blank_line=True),
    "CodeCompanion.nvim+acp-agent": _CODECOMPANION._replace(restores_format=True),  # editor-configs/codecompanion.lua
    "vscode-acp-client": Profile(
        terminal=False, request_shows="title", diff_command="code", shows_output=False, idle_updates=False
    ),
}


def profile_of(name: str, overrides: Mapping[str, ClientSettings]) -> Profile:
    own = next((table for key, table in overrides.items() if key.lower() == name.lower()), None)
    changes = own.model_dump(exclude_none=True) if own else {}
    return PROFILES.get(name, Profile())._replace(**changes)
