"""Keeps a notice from being repeated."""

from collections.abc import Hashable


class GivenNotices:
    """Remembers which notices its owner has given. They are given again once the owner is made anew.

    A notice that must not return even in a later process goes through `Home.is_first_time`.
    """

    def __init__(self) -> None:
        self._subjects: set[Hashable] = set()

    def is_new(self, subject: Hashable) -> bool:
        """Whether nothing has been said about this yet. Asking counts as saying it."""
        is_new = subject not in self._subjects
        self._subjects.add(subject)
        return is_new
