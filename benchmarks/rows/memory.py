"""Resident memory, children included."""

from benchmarks.figures import excess
from tests.support.fake_provider import call

SESSIONS = 200
SETTLED_AFTER = 20  # sessions


def memory(rig):
    for api in rig.apis:
        with rig.agent(api) as agent, rig.bare_sdk(api) as bare:
            session = agent.open_warm(rig.project)
            name = rig.new_file()
            rig.step(agent, session, call("read", path=name), "Line 1")
            rig.step(agent, session, call("write", path=name, content="New text.\n"), name)
            rig.step(agent, session, call("bash", command=f"cp {name} copy.txt && cat copy.txt"), "New text.")
            bare.request()
            yield excess(f"Memory after four turns, {api}", agent.resident_bytes(), bare.resident_bytes(), 25e6, "MB")


def sessions(rig):
    with rig.agent() as agent:
        sizes = []
        for _ in range(SESSIONS):
            session = agent.open_warm(rig.project)
            rig.step(agent, session, rig.read_call(), "Line 1")
            agent.ask("session/close", sessionId=session)
            sizes.append(agent.resident_bytes())
    name = f"Memory after {SESSIONS} closed sessions, against {SETTLED_AFTER}"
    yield excess(name, sizes[-1], sizes[SETTLED_AFTER - 1], 3e6, "MB")
