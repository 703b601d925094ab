"""An edit taken apart, so that the user can accept some of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from acp_agent.loop.proposals import FileChange, Location, Proposal
from acp_agent.workspace.text.diffs import Hunk, apply_hunks, hunks


@dataclass(frozen=True, slots=True)
class Piece:
    change: FileChange
    hunk: Hunk

    def shown(self, proposal: Proposal, number: int, total: int) -> Proposal:
        """The edit as it would be with this hunk alone."""
        return replace(
            proposal,
            title=f"Hunk {number} of {total}: {proposal.title}",
            locations=(Location(self.change.path, self.hunk.old_start + 1),),
            changes=accepted_changes([self]),
        )


def pieces_of(proposal: Proposal) -> list[Piece]:
    """Nothing if a file is deleted: that may be half of a move, and taking only that half would lose the file."""
    pieces = []
    for change in proposal.changes:
        found = hunks(change.old or "", change.new) if change.new is not None else []
        if not found:
            return []
        pieces += [Piece(change, hunk) for hunk in found]
    return pieces


def accepted_changes(pieces: Sequence[Piece]) -> tuple[FileChange, ...]:
    return tuple(
        replace(change, new=apply_hunks(change.old or "", (piece.hunk for piece in pieces if piece.change == change)))
        for change in dict.fromkeys(piece.change for piece in pieces)
    )
