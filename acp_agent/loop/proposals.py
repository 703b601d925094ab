"""A tool first proposes, then acts. The proposal is what the policy judges and the user sees."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

ToolKind: TypeAlias = Literal["read", "edit", "delete", "move", "search", "execute", "think", "fetch", "other"]


@dataclass(frozen=True, slots=True)
class Location:
    path: str  # absolute
    line: int | None = None  # 1-based


@dataclass(frozen=True, slots=True)
class FileChange:
    """A file's whole text before and after, with LF endings. None means that there is no file."""

    path: str  # absolute
    old: str | None
    new: str | None


@dataclass(frozen=True, slots=True)
class Proposal:
    """What a call would do. A tool that is allowed does exactly this."""

    title: str
    kind: ToolKind = "other"
    _: KW_ONLY
    locations: tuple[Location, ...] = ()  # what it reads or writes
    changes: tuple[FileChange, ...] = ()
    command: str | None = None
    url: str | None = None
    detail: str = ""  # anything else that the user needs in order to decide


@dataclass(frozen=True, slots=True)
class Allow:
    changes: tuple[FileChange, ...] | None = None  # the accepted part, when the user took only some hunks


@dataclass(frozen=True, slots=True)
class Deny:
    reason: str  # the model reads this
    _: KW_ONLY
    by_user: bool = False
    ends_run: bool = False


@dataclass(frozen=True, slots=True)
class Defer:
    """Nobody can answer now: the run ends as AwaitingApproval."""


Decision: TypeAlias = Allow | Deny | Defer
