import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from acp_agent.loop.messages import UserMessage
from acp_agent.store import database, schema
from acp_agent.store.database import StoreError
from acp_agent.store.sessions import Prefix
from tests.store.samples import CONTEXT, TRANSCRIPT, archive_beside, say

LONG = "x" * 200_000


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def limit_pages(store, pages):
    store._database._connection.execute(f"PRAGMA max_page_count = {pages}")


@pytest.fixture
def version_1(path):
    path.parent.mkdir()
    shutil.copy(Path(__file__).with_name("version_1.db"), path)


async def test_the_files_are_private_and_in_wal_mode(store, session, path):
    async with store.locked(session):
        assert {file.stat().st_mode & 0o077 for file in (path.parent, *path.parent.rglob("*"))} == {0}
    assert path.with_name("sessions.db-wal").exists()


def test_a_version_1_database_still_loads(version_1, store):
    (info,) = store.list().sessions
    assert (info.title, info.model, info.state) == ("Sample", "test/model", {"goal": "Ship."})
    assert store.transcript(info.id) == TRANSCRIPT and store.load(info.id).context == CONTEXT
    assert store.prefix(info.id) == Prefix("system", [{"name": "write"}])
    assert archive_beside(store, info.id).search("quince", 0, 5)[1] == 1
    store.keep_unsent(info.id, "waiting", [{"type": "text", "text": "Later"}])
    store.flush(info.id)
    assert store.load(info.id).unsent == {"waiting": [{"type": "text", "text": "Later"}]}


def test_a_migration_happens_wholly_or_not_at_all(version_1, open_store, path, monkeypatch):
    step, current = ("ALTER TABLE sessions ADD COLUMN extra",), list(schema.MIGRATIONS)
    monkeypatch.setattr(schema, "MIGRATIONS", [*current, (*step, "NOT SQL")])
    with pytest.raises(StoreError):
        open_store()
    assert sql(path, "PRAGMA user_version") == [(1,)]
    monkeypatch.setattr(schema, "MIGRATIONS", [*current, step])
    open_store().close()
    store = open_store()
    assert store.transcript(store.list().sessions[0].id) == TRANSCRIPT
    assert sql(path, "SELECT extra FROM sessions") == [(None,)]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: sql(path, "PRAGMA user_version = 99"), "newer acp-agent"),
        (lambda path: sql(path, "PRAGMA application_id = 7"), "another program"),
        (lambda path: path.write_bytes(b"not a database " * 100), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:6000]), "damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_untouched(version_1, open_store, path, spoil, words):
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=words) as refusal:
        open_store().create(path.parent)
    assert str(path) in str(refusal.value) and path.read_bytes() == before


def test_a_running_process_stops_writing_once_a_newer_one_has_migrated(store, session, path):
    sql(path, "PRAGMA user_version = 99")
    with pytest.raises(StoreError, match="newer"):
        say(store, session, "Hello.")


@pytest.mark.parametrize("body", ["x'00ff'", "'{}'", "'[]'", "7"])
def test_a_damaged_record_spoils_only_its_own_session(store, session, path, body):
    say(store, session, "Hello.")
    sql(path, f"UPDATE entries SET body = {body}")
    with pytest.raises(StoreError, match="damaged"):
        store.transcript(session)
    say(store, sound := store.create(store.get(session).cwd).id, "Fine.")
    assert len(store.transcript(sound)) == 1
    assert store.archive(session).search("fine", 0, 5)[1] == 1
    store.delete(session)


async def test_a_full_disk_is_explained_and_the_message_is_saved_once_there_is_room(store, session):
    say(store, session, "First.")
    limit_pages(store, 1)
    with pytest.raises(StoreError, match="is full"):
        say(store, session, LONG)
    with pytest.raises(StoreError, match="is full"):
        async with store.locked(session):
            pass
    assert len(store.transcript(session)) == 1
    limit_pages(store, 10**6)
    async with store.locked(session) as (stale, _):
        assert not stale and store.load(session).context == [UserMessage.of("First."), UserMessage.of(LONG)]


async def test_an_unsaved_message_never_lands_behind_another_processes_turn(store, open_store, session):
    limit_pages(store, 1)
    with pytest.raises(StoreError):
        say(store, session, LONG)
    limit_pages(store, 10**6)
    say(open_store(), session, "Theirs.")
    async with store.locked(session) as (stale, _):
        assert stale and store.load(session).context == [UserMessage.of("Theirs.")]


def test_a_folder_that_cannot_be_made_is_explained(open_store, path):
    path.parent.write_text("a file")
    with pytest.raises(StoreError, match="ACP_AGENT_HOME"):
        open_store()


def test_a_lock_that_is_never_released_is_explained(open_store, path, monkeypatch):
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.01)
    store = open_store()
    with closing(sqlite3.connect(path, isolation_level=None)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked"):
            store.flush(store.create(path.parent).id)
