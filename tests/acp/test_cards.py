import pytest

from acp_agent.acp import cards
from acp_agent.acp.bridge import Bridge
from acp_agent.acp.client import Client
from acp_agent.acp.profiles import Profile
from acp_agent.loop.events import MessageEnd, MessageUpdate, ToolEnd, ToolProposed, ToolStart, ToolUpdate
from acp_agent.loop.messages import AssistantMessage, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.model import TextDelta
from acp_agent.loop.proposals import Location, Proposal

CALL = ToolCall("tool", {})
EDIT = Proposal("Edit a.py", "edit", locations=(Location("/p/a.py", 3),))
COMMAND = Proposal("ls *.py __x__", "execute", command="ls *.py __x__")


def shown(*events, **habits):
    updates = []
    bridge = Bridge(updates.append, Client(), Profile(**habits))
    for event in events:
        bridge.show(event)
    return updates


def answered(proposal, status="ok", text="Text"):
    return ToolMessage(CALL.id, CALL.name, ToolResult.of(text, status), proposal=proposal)


@pytest.mark.parametrize(
    ("title", "markdown"),
    [
        ("Edit pkg/__init__.py", "Edit `pkg/__init__.py`"),
        ("Read app/[id]/page.tsx", "Read `app/[id]/page.tsx`"),
        ("Read C:\\src\\_a.py", "Read `C:\\src\\_a.py`"),
        ("Read tests/test_a_b.py", "Read tests/test_a_b.py"),
        ("Search for `a * b` in _x_", "Search for `a * b` in `_x_`"),
        ("Find ``a`*b``", "Find ``a`*b``"),
    ],
)
def test_a_title_survives_markdown(title, markdown):
    assert cards.heading(Proposal(title, "read"))["title"] == markdown


def test_a_terminal_is_labelled_with_its_command():
    *_, terminal, label = shown(ToolProposed(CALL, COMMAND), ToolStart(CALL, COMMAND), ToolUpdate(CALL.id, "", "t1"))
    assert terminal["content"] == [{"type": "terminal", "terminalId": "t1"}]
    assert label["title"] == COMMAND.command


@pytest.mark.parametrize("event", [ToolStart(CALL, EDIT), ToolEnd(answered(EDIT, "rejected"))])
def test_a_card_gets_its_own_title_back_after_a_question(event):
    assert shown(ToolProposed(CALL, EDIT), event)[-1]["title"] == EDIT.title


def test_every_update_of_a_card_has_its_status():
    updates = shown(
        ToolProposed(CALL, COMMAND), ToolStart(CALL, COMMAND), ToolUpdate(CALL.id, "a.py"), ToolEnd(answered(COMMAND))
    )
    assert [update["status"] for update in updates] == ["pending", "in_progress", "in_progress", "completed"]


def test_text_after_a_card_is_a_new_paragraph():
    first, _, second = shown(
        MessageUpdate(TextDelta("Let me look.")),
        MessageEnd(AssistantMessage(())),
        ToolProposed(CALL, EDIT),
        MessageUpdate(TextDelta("Done.")),
    )
    assert first["content"]["text"] + second["content"]["text"] == "Let me look.\n\nDone."


def test_the_end_of_a_commands_output_is_said_where_cards_hide_it():
    output = "\n".join([*map(str, range(100)), "x" * 500])
    said = shown(ToolEnd(answered(COMMAND, "error", output)), shows_output=False)[-1]["content"]["text"]
    assert said.splitlines() == ["```", "…", *map(str, range(89, 100)), "x" * 200 + "…", "```"]


@pytest.mark.parametrize("message", [answered(COMMAND, "rejected"), answered(EDIT)])
def test_only_a_command_that_ran_has_output_to_say(message):
    assert [update["sessionUpdate"] for update in shown(ToolEnd(message), shows_output=False)] == ["tool_call"]
