"""The exit codes. docs/cli.md lists them."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    NO_KEY = 3
    DENIED = 4
    AWAITING_APPROVAL = 5
    UNFINISHED = 6
    # 128 and the signal's number, as shells report them.
    HUNG_UP = 129
    INTERRUPTED = 130
    OUTPUT_CLOSED = 141
    TERMINATED = 143
