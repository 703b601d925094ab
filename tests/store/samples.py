"""One of everything that the store keeps. version_1.db holds exactly these events, so add others elsewhere."""

from acp_agent.loop.events import Compaction, MessageEnd, Notice, PlanChanged, Todo, ToolEnd
from acp_agent.loop.messages import (
    Aside,
    AssistantMessage,
    Image,
    Note,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    ToolResult,
    Usage,
    UserMessage,
)
from acp_agent.loop.proposals import FileChange, Location, Proposal

AWKWARD = "nul \0, halves \udc80 \ud83d\ude00, 日本語 😀"
CHANGE = FileChange("/project/a.py", None, "quince\n")
PROPOSAL = Proposal(
    "Write a.py", "edit", locations=(Location("/project/a.py", 3),), changes=(CHANGE,), command="c", url="u", detail="d"
)
CALLS = (
    ToolCall("write", {"path": [1.5, None, AWKWARD]}, id="c1", provider_id="p1", state={"signature": "s"}),
    ToolCall("bash", {}, id="c2", unparsed='{"cut', cut_off=True),
)
USER = UserMessage((Text(AWKWARD), Image("aGk=", "image/png")), as_sent=({"type": "text", "text": "hi"},), id="m1")
REPLY = AssistantMessage(
    (Thinking("Hm.", {"signature": "t"}), Text("Writing.", {"id": "x"}), *CALLS),
    model="test/model",
    stop_reason="length",
    usage=Usage(4, 3, 2, 1),
    id="m2",
)
WROTE = ToolMessage(
    "c1",
    "write",
    ToolResult((Text("Wrote quince."),), changes=(CHANGE,)),
    arguments={"a": 1},
    proposal=PROPOSAL,
    id="m3",
)
FAILED = ToolMessage("c2", "bash", ToolResult((), "error", exit_code=2, terminate=True), proposal=PROPOSAL, id="m4")
NOTE = Note("tag", "text", summary="summary", data={"n": 1}, id="m5")

CONTEXT = [USER, REPLY, WROTE, FAILED, NOTE]
TRANSCRIPT = [
    MessageEnd(USER),
    MessageEnd(REPLY),
    ToolEnd(WROTE),
    MessageEnd(WROTE),
    ToolEnd(FAILED),
    MessageEnd(FAILED),
    MessageEnd(NOTE),
    MessageEnd(Aside("agent", "An aside.", id="m6")),
    Notice("Careful.", "warning"),
    PlanChanged((Todo("One", "completed"), Todo("Two"))),
    Compaction("k1", "completed", "Freed some.", "## Goal", 120),
]


def say(store, session, *messages):
    for message in messages:
        store.record(session, MessageEnd(UserMessage.of(message) if isinstance(message, str) else message))
    store.flush(session)


def archive_beside(store, session):
    """What a new session in the same folder can search."""
    store.flush(other := store.create(store.get(session).cwd).id)
    return store.archive(other)
