"""Large stores. They are filled through the store's own API, and read through the protocol."""

from contextlib import closing
from functools import partial
from time import perf_counter

from acp_agent.config.home import Home
from acp_agent.loop.events import MessageEnd
from acp_agent.loop.messages import AssistantMessage, Text, ToolCall, ToolMessage, ToolResult, UserMessage
from acp_agent.loop.proposals import Location, Proposal
from acp_agent.store.store import Store
from benchmarks.figures import medians, ratio
from benchmarks.rig import FILE_TEXT

MANY_MESSAGES, FEW_MESSAGES = 5000, 500
MANY_SESSIONS, FEW_SESSIONS = 10_000, 200
NOISE = 1.3  # how far from 1 a ratio may be and still count as level


def load(rig):
    home = {"ACP_AGENT_HOME": str(rig.home)}
    with closing(Store(Home(home).sessions_file)) as store:
        many, few = (stored_session(store, rig.project, count // 4) for count in (MANY_MESSAGES, FEW_MESSAGES))

    def per_message(session, count):
        start = perf_counter()
        agent.ask("session/load", sessionId=session, cwd=str(rig.project), mcpServers=[])
        seconds = perf_counter() - start
        agent.ask("session/close", sessionId=session)
        return seconds / count

    with rig.agent(**home) as agent:
        agent.open_warm(rig.project)
        times = medians(5, partial(per_message, many, MANY_MESSAGES), partial(per_message, few, FEW_MESSAGES))
    yield ratio(f"Loading, per message: {MANY_MESSAGES:,} against {FEW_MESSAGES}", *times, NOISE, "µs")


def listing(rig):
    def agent_with(count):
        home = {"ACP_AGENT_HOME": str(rig.home / str(count))}
        with closing(Store(Home(home).sessions_file)) as store:
            for _ in range(count):
                store.record(store.create(rig.project).id, MessageEnd(UserMessage.of("Hello.")))
        return rig.agent(**home)

    def first_page(agent):
        start = perf_counter()
        agent.ask("session/list", cwd=str(rig.project))
        return perf_counter() - start

    with agent_with(MANY_SESSIONS) as many, agent_with(FEW_SESSIONS) as few:
        times = medians(50, partial(first_page, many), partial(first_page, few))
    yield ratio(f"Listing: {MANY_SESSIONS:,} sessions against {FEW_SESSIONS}", *times, NOISE)


def stored_session(store, project, turns, **fields):
    """Each turn is four messages."""
    session = store.create(project, **fields).id
    for turn in range(turns):
        path = str(project / f"file-{turn}.txt")
        call = ToolCall("read", {"path": path})
        proposal = Proposal(f"Read {path}", "read", locations=(Location(path),))
        for message in (
            UserMessage.of("What is in the next file?"),
            AssistantMessage((call,)),
            ToolMessage(call.id, call.name, ToolResult.of(FILE_TEXT), arguments=call.arguments, proposal=proposal),
            AssistantMessage((Text("A few lines."),)),
        ):
            store.record(session, MessageEnd(message))
    return session
