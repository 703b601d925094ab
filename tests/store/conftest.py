import pytest

from acp_agent.store.store import Store


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data" / "sessions.db"


@pytest.fixture
def open_store(path):
    """Each store stands for one process."""
    opened = []

    def open_one():
        opened.append(Store(path))
        return opened[-1]

    yield open_one
    for store in opened:
        store.close()


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture
def session(store, tmp_path):
    store.flush(session := store.create(tmp_path).id)
    return session
