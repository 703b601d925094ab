"""A client's profile: the ways in which an editor departs from the protocol. It is a `[clients."NAME"]` table."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ClientProfile:
    """The defaults describe a client that follows the protocol."""

    # Whether to use these capabilities when the client advertises them.
    reads: bool = True
    writes: bool = True
    terminal: bool = True
    # EditorQuirks explains these three.
    restores_format: bool = False
    plain_only: bool = False
    adds_blank_line: bool = False

    request_shows: Literal["everything", "one-diff", "title"] = "everything"  # of a permission request
    diff_command: str = ""  # opens a diff view when given `--diff OLD NEW`
    one_option_per_kind: bool = False  # it labels a permission option with its kind instead of its name
    enter_answers: bool = False  # its question takes the focus, so a stray Enter selects the first option
    writes_behind_tabs: bool = False  # it writes to the disk, which leaves a tab with unsaved text out of date
    shows_output: bool = True  # a command's card shows its output
    idle_updates: bool = True  # it shows messages that arrive between prompts
    wraps_titles: bool = False  # it shows a command's title in full, but cuts off long lines in a code block
    names_diffs: bool = True  # it says which file each diff in a card belongs to
    follows_reads: bool = False  # when the user follows the agent, each read scrolls to the top of that file
    slow_to_listen: bool = False  # it drops the slash commands that are announced just after a load
