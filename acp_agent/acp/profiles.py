"""How editors depart from the protocol: one row each. An unknown one is taken at its word."""

from collections.abc import Mapping
from typing import NamedTuple

from acp_agent.session.client_settings import ClientSettings


class Profile(NamedTuple):
    reads: bool = True  # these three: use what it advertises
    writes: bool = True
    terminal: bool = True
    restores_format: bool = False  # these three: see FileHabits
    plain_only: bool = False
    adds_blank_line: bool = False
    shows_diffs: bool = True  # in a permission request
    one_option_per_kind: bool = False
    idle_updates: bool = True  # it shows messages that come between turns


PROFILES = {
    "zed": Profile(restores_format=True),
    "CodeCompanion.nvim": Profile(plain_only=True, adds_blank_line=True, one_option_per_kind=True, idle_updates=False),
    "vscode-acp-client": Profile(terminal=False, shows_diffs=False, idle_updates=False),
}


def profile_of(name: str, overrides: Mapping[str, ClientSettings]) -> Profile:
    changes = overrides[name].model_dump(exclude_none=True) if name in overrides else {}
    return PROFILES.get(name, Profile())._replace(**changes)
