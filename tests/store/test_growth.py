import json
import os
import random
import shutil
import sqlite3
import sys
import tracemalloc
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest

from acp_agent.loop.messages import ToolMessage, ToolResult
from acp_agent.loop.proposals import FileChange, Proposal
from acp_agent.store.database import StoreError
from tests.store.samples import AWKWARD, archive_beside, say


def edit(old, new):
    proposal = Proposal("Edit", "edit", changes=(FileChange("/a", old, new),))
    return ToolMessage("call", "edit", ToolResult((), changes=(FileChange("/a", old, new),)), proposal=proposal)


def versions(separator):
    """A file of 300 KB, and 20 edits of it in two places each."""
    rng = random.Random(1)
    parts = [AWKWARD, *(rng.randbytes(25).hex() for _ in range(6000))]
    for number in range(21):
        yield separator.join(parts)
        parts[rng.randrange(1, 6000)] = f"changed {number}"
        parts.insert(rng.randrange(1, 6000), f"added {number}")


@pytest.mark.parametrize("separator", ["\n", ","])
def test_an_edit_is_stored_in_proportion_to_the_change_and_each_version_is_loaded_once(
    store, open_store, session, path, separator
):
    texts = list(versions(separator))
    pairs = list(pairwise(texts))
    say(store, session, *(messages := [edit(old, new) for old, new in pairs]))
    assert [(each.result.changes[0].old, each.proposal.changes[0].new) for each in messages] == pairs
    store.close()
    assert path.stat().st_size < 3 * len(texts[0])

    other = open_store()
    tracemalloc.start()
    loaded = other.load(session)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1.1 * sum(map(sys.getsizeof, texts)) and loaded.context == messages
    assert loaded.changes == [each.result.changes[0] for each in messages]
    with closing(sqlite3.connect(path)) as db:
        assert [json.loads(body)["type"] for (body,) in db.execute("SELECT body FROM entries")] == ["tool"] * 20


def test_a_missing_chunk_is_damage_and_never_a_shorter_text(store, open_store, session, path):
    say(store, session, edit(None, next(versions("\n"))))
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("DELETE FROM chunks WHERE key = 2")
    with pytest.raises(StoreError, match="damaged"):
        open_store().load(session)


@pytest.mark.parametrize("made_by_version_1", [False, True])
def test_deleting_gives_the_space_back(open_store, path, made_by_version_1):
    if made_by_version_1:
        path.parent.mkdir()
        shutil.copy(Path(__file__).with_name("version_1.db"), path)
    store = open_store()
    kept, session = store.list().sessions, store.create(path.parent).id
    say(store, session, os.urandom(300_000).hex(" ", 4), edit(None, os.urandom(300_000).hex("\n", 30)))
    assert archive_beside(store, session).search("absent", 0, 1) == ([], 0)
    store.delete(session)
    assert sum(file.stat().st_size for file in path.parent.glob("sessions.db*")) < 200_000
    assert store.list().sessions == kept


def test_a_subagents_messages_are_kept_apart(store, open_store, session):
    store.save_subagent(session, "card", messages := [edit("old", "new")])
    store.flush(session)
    other = open_store()
    assert other.subagent(session, "card") == messages and other.subagent(session, "other") == []
    assert other.transcript(session) == []
