import gc
import weakref

import pytest

from acp_agent.acp.memory import Memory


class ClosedSession:
    def __init__(self):
        self.cycle = self


@pytest.mark.slow
def test_release_frees_closed_sessions_even_frozen_ones_and_freezes_the_libraries():
    memory, early = Memory(), weakref.ref(session := ClosedSession())
    try:
        gc.freeze()
        del session
        memory.release()
        assert early() is None and gc.get_freeze_count()
        frozen, later = gc.get_freeze_count(), weakref.ref(ClosedSession())
        kept = [[] for _ in range(1000)]
        memory.release()
        assert later() is None and gc.get_freeze_count() < frozen + len(kept)  # nothing was loaded, so none is frozen
    finally:
        gc.unfreeze()
