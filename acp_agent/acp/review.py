"""The `_acp-agent/review/*` methods. docs/protocol.md describes them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import anyio
from anyio.to_thread import run_sync

from acp_agent.acp import params
from acp_agent.acp.rpc import INTERNAL_ERROR, Params, RpcError
from acp_agent.changes.record import CheckpointError
from acp_agent.changes.review.layers import Pending, PendingHunk
from acp_agent.changes.review.review import Decision
from acp_agent.json_values import present
from acp_agent.session.base import BadInput
from acp_agent.session.session import Session
from acp_agent.workspace.roots import Roots

WATCH_SECONDS = 1.0


class ReviewMethods:
    def __init__(self, session: Session, notify: Callable[[Params], None]) -> None:
        self._session = session
        self._review = session.review
        self._notify = notify
        self._signature = self._review.ledger.signature()
        session.tasks.start_soon(self._watch)

    async def answer(self, method: str, given: Params) -> Params:
        try:
            return await (self._list(given) if method == "list" else self._decide(given))
        except (CheckpointError, OSError) as error:
            raise RpcError(INTERNAL_ERROR, f"The pending changes cannot be used: {error}.") from error

    async def _list(self, given: Params) -> Params:
        texts = params.optional(given, "texts", dict)
        texts = texts and {params.absolute_path(path, "texts"): params.text(texts, path) for path in texts}
        if (paths := params.paths(given, "paths")) is None:
            self._signature = self._review.ledger.signature()  # the client need not hear of what this list shows
        listed = await self._review.pending(paths, texts)
        with_base = given.get("base") is True
        return {"files": await run_sync(lambda: [self._file(each, with_base) for each in listed])}

    async def _decide(self, given: Params) -> Params:
        decision: Any = given.get("decision")
        if decision not in get_args(Decision):
            raise BadInput("`decision` must be keep, reject or change.")
        comment = (params.optional(given, "comment", str) or "").strip()
        hunks, paths = params.optional(given, "hunks", list), params.paths(given, "paths")
        if not all(isinstance(each, str) for each in hunks or ()):
            raise BadInput("`hunks` must be a list of strings.")
        is_current = self._signature == self._review.ledger.signature()
        affected = await self._review.affected(hunks, paths) if is_current else None
        left = await self._review.decide(decision, hunks, paths, comment=comment, force=given.get("force") is True)
        await self._session.saved()
        self._signature = self._review.ledger.signature()
        self._changed(affected)
        listed = [present(reason=it.reason, path=it.path and str(it.path), hunk=it.hunk, mixed=it.mixed) for it in left]
        return {"left": listed}

    async def _watch(self) -> None:
        """For other windows, jobs and the user's own git commands."""
        while True:
            await anyio.sleep(WATCH_SECONDS)
            if (signature := self._review.ledger.signature()) != self._signature:
                self._signature = signature
                self._changed()

    def _changed(self, paths: list[Path] | None = None) -> None:
        self._notify(present(sessionId=self._session.id, paths=paths and list(map(str, paths))))

    def _file(self, pending: Pending, with_base: bool) -> Params:
        base = pending.base
        old = pending.sources[-1].path if pending.status == "moved" else None
        hunks = [_hunk(pending, hunk) for hunk in pending.hunks]
        if old:
            hunks[0]["note"] = f"Moved from {Roots(self._session.spec.cwd).display(old)}"
        file = {"path": str(pending.path), "status": pending.status, "kind": pending.kind, "hunks": hunks}
        if with_base:
            file["base"] = base.encode().decode(errors="replace") if base.notebook else base.shown(base.lines)
        return present(**file, oldPath=old and str(old))


def _hunk(pending: Pending, hunk: PendingHunk) -> Params:
    texts = {"added": pending.now.shown(hunk.added), "removed": pending.base.shown(hunk.removed)}
    origin = {"prompt": hunk.edits[0].prompt, "toolCallId": hunk.edits[0].call}
    shown = {"id": hunk.id, "line": hunk.start + 1, **texts, **origin}
    if pending.kind == "notebook" and not hunk.note:
        status = "deleted" if not hunk.added else "modified" if hunk.removed else "created"
        shown |= {"line": 1, "cell": hunk.start, "cellStatus": status}
    return present(**shown, mixed=hunk.is_mixed or None, note=hunk.note or None)
