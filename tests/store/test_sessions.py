import subprocess
import sys
from pathlib import Path

import pytest

from acp_agent.loop.messages import Aside
from acp_agent.store import sessions
from acp_agent.store.database import BadCursor, SessionBusy, UnknownSession
from acp_agent.store.sessions import Prefix
from tests.store.samples import AWKWARD, archive_beside, say


def listed(store, cwd=None):
    found, cursor = store.list(cwd)
    while cursor:
        more, cursor = store.list(cwd, cursor)
        found += more
    return [info.id for info in found]


def test_fields_and_the_prefix_reach_another_process(store, open_store):
    session = store.create(Path("/a\udcff"), [Path("/b")], model="x/y", mode="ask").id
    assert store.prefix(session) is None
    store.update(session, mode="read-only", thinking="high", cost=0.25, state={"goal": AWKWARD})
    store.set_prefix(session, prefix := Prefix(AWKWARD, [{"name": "read"}]))
    store.flush(session)
    other = open_store()
    info = other.get(session)
    assert (info.cwd, info.additional_directories) == (Path("/a\udcff"), (Path("/b"),))
    assert (info.model, info.mode, info.thinking, info.cost) == ("x/y", "read-only", "high", 0.25)
    assert info.state == {"goal": AWKWARD} and other.prefix(session) == prefix


def test_a_title_is_replaced_only_by_a_better_one(store, session):
    titles = ""
    for number, source in enumerate(["prompt", "prompt", "generated", "user", "generated", "prompt", "user"]):
        store.set_title(session, str(number), source)
        titles += store.get(session).title
    assert titles == "0023336"


def test_only_prompted_sessions_are_listed_newest_first_and_filtered_before_paging(store, tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "PAGE_SIZE", 2)
    (tmp_path / "link").symlink_to(tmp_path / "0")
    ids = [store.create(tmp_path / str(number % 2)).id for number in range(9)]
    for session in [*ids[1:8], ids[2]]:
        say(store, session, "Hello.")
    say(store, ids[8], Aside("user", "/help"))
    assert listed(store, tmp_path / "link") == [ids[8], ids[2], ids[6], ids[4]]
    assert len(store.list(tmp_path / "0").sessions) == 2 and len(listed(store)) == 8
    assert listed(store, Path("/no\0where")) == []


def test_paging_loses_nothing_when_times_are_equal(store, tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "PAGE_SIZE", 2)
    monkeypatch.setattr("acp_agent.store.history.now", lambda: 10**15)
    ids = [store.create(tmp_path).id for _ in range(5)]
    for session in ids:
        say(store, session, "Hello.")
    assert listed(store) == ids[::-1]


def test_listing_does_no_more_work_among_more_sessions(store, tmp_path):
    def steps_with(more):
        for _ in range(more):
            say(store, store.create(tmp_path).id, "Hello.")
        steps = []
        store._database._connection.set_progress_handler(lambda: steps.append(1), 1)
        for cwd in (None, tmp_path, tmp_path / "other"):
            store.list(cwd, store.list(cwd).next_cursor)
        store._database._connection.set_progress_handler(None, 0)
        return len(steps)

    assert steps_with(110) * 1.05 > steps_with(400)


@pytest.mark.parametrize("cursor", ["", "x", "1-", "9" * 40 + "-1", "١-١"])
def test_an_invented_cursor_is_refused(store, cursor):
    with pytest.raises(BadCursor):
        store.list(None, cursor)


@pytest.mark.parametrize("unknown", ["invented", "", "\ud800", "a\0"])
def test_an_unknown_id_is_named_as_such(store, unknown):
    with pytest.raises(UnknownSession):
        store.get(unknown)


async def test_delete_removes_everything_but_waits_for_no_turn(store, open_store, session, tmp_path, path):
    say(store, session, "quince")
    assert archive_beside(store, session).search("quince", 0, 1)[1] == 1
    async with store.locked(session):
        with pytest.raises(SessionBusy):
            open_store().delete(session)
    open_store().delete(session)
    with pytest.raises(UnknownSession):
        say(store, session, "Still there?")
    with store._database.reading() as db:
        assert not any(db.execute(f"SELECT * FROM {table}").fetchall() for table in ("entries", "context", "search"))
    assert not list(path.parent.glob("*-locks/*"))


def test_sessions_that_were_never_prompted_are_cleaned_up(store, session, tmp_path, monkeypatch):
    say(store, kept := store.create(tmp_path).id, "Hello.")
    assert store.get(session)
    later = sessions.now() + 31 * 86_400 * 10**6
    monkeypatch.setattr(sessions, "now", lambda: later)
    store.create(tmp_path)
    assert store.get(kept)
    with pytest.raises(UnknownSession):
        store.get(session)


def test_starting_a_session_loads_nothing_of_the_loop(path):
    script = f"""
import pathlib, sys
from acp_agent.store.store import Store
store = Store(pathlib.Path({str(path)!r}))
store.flush(store.create(pathlib.Path.cwd()).id)
sys.exit(any(name.startswith("acp_agent.loop") for name in sys.modules))"""
    subprocess.run([sys.executable, "-c", script], check=True)
