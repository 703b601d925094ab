from types import SimpleNamespace

import pytest

from acp_agent.acp import bridge, cards
from acp_agent.acp.channel import Channel
from acp_agent.acp.client_info import ClientInfo
from acp_agent.config.settings import ClientProfile
from acp_agent.loop.events import (
    MessageEnd,
    MessageStart,
    MessageUpdate,
    Notice,
    ToolEnd,
    ToolProposed,
    ToolStart,
    ToolUpdate,
)
from acp_agent.loop.messages import Aside, AssistantMessage, Note, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.model import TextDelta
from acp_agent.loop.proposals import FileChange, Location, Proposal
from acp_agent.session.events import CommandInfo, CommandsChanged, PromptEnded, PromptStarted
from tests.support.commands import until

CALL = ToolCall("tool", {})
EDIT = Proposal("Edit a.py", "edit", locations=(Location("/p/a.py", 3),))
COMMAND = Proposal("ls *.py __x__", "execute", command="ls *.py __x__")


def shown(*events, output_terminals=False, notices=None, replay=False, **profile):
    updates = []
    can = {"_meta": {"terminal_output": output_terminals}, "session": {"notices": notices}}
    connection = SimpleNamespace(notify=lambda method, params: updates.append(params["update"]))
    channel = Channel(connection, "s1", ClientInfo({"clientCapabilities": can}), ClientProfile(**profile))
    show = bridge.Bridge(channel, replay=replay).show
    for event in events:
        show(event)
    return updates


def answered(proposal, status="ok", text="Text"):
    return ToolMessage(CALL.id, CALL.name, ToolResult.of(text, status), proposal=proposal)


@pytest.mark.parametrize(
    ("title", "markdown"),
    [
        ("Edit pkg/__init__.py", "Edit `pkg/__init__.py`"),
        ("Read app/[a](b)/page.tsx", "Read `app/[a](b)/page.tsx`"),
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


def screens(updates):
    outputs = (update.get("_meta", {}).get("terminal_output") for update in updates)
    return [output["data"].removeprefix("\x1bc") for output in outputs if output]


@pytest.mark.parametrize(
    ("events", "replay", "texts"),
    [
        ([MessageEnd(answered(COMMAND, text="a\nb"))], True, ["a\r\nb"]),
        ([ToolProposed(CALL, COMMAND), ToolEnd(answered(COMMAND, "rejected"))], False, ["Rejected."]),
        ([ToolProposed(CALL, COMMAND), ToolUpdate(CALL.id, "Te"), ToolEnd(answered(COMMAND))], False, ["Te", "Text"]),
    ],
    ids=["reloaded", "rejected", "run by the agent"],
)
def test_a_command_with_no_terminal_gets_one_that_only_displays(events, replay, texts):
    updates = shown(*events, output_terminals=True, replay=replay)
    assert updates[0]["_meta"] == {"terminal_info": {"terminal_id": CALL.id}}
    assert [each["content"] for each in updates if "content" in each][-1] == [
        {"type": "terminal", "terminalId": CALL.id}
    ]
    assert screens(updates) == texts


def test_a_remark_for_the_model_is_not_shown_as_a_commands_output():
    result = ToolResult.of("a.py").with_remark("[In the sandbox: Ask with `access.hosts`.]")
    message = ToolMessage(CALL.id, "bash", result, proposal=COMMAND)
    assert screens(shown(ToolProposed(CALL, COMMAND), ToolEnd(message), output_terminals=True)) == ["a.py"]
    assert cards.output_tail(message) == "```\na.py\n```"


def test_a_real_terminal_is_not_replaced():
    events = ToolProposed(CALL, COMMAND), ToolUpdate(CALL.id, "", "t1"), ToolEnd(answered(COMMAND))
    updates = shown(*events, output_terminals=True)
    assert [each["content"] for each in updates if "content" in each][-1] == [{"type": "terminal", "terminalId": "t1"}]
    assert screens(updates) == []


def test_a_follower_is_led_back_to_the_last_line_while_the_prompt_lasts():
    edited, reply = ToolEnd(answered(EDIT)), MessageStart(AssistantMessage(()))
    _, pointer = shown(edited, reply, PromptEnded(), reply, follows_reads=True)
    assert pointer["locations"] == [{"path": "/p/a.py", "line": 3}]
    assert len(shown(edited, reply)) == 1


async def test_commands_are_announced_again_to_an_editor_that_is_slow_to_listen(monkeypatch):
    monkeypatch.setattr(bridge, "_REANNOUNCE_SECONDS", [0])
    updates = shown(CommandsChanged((CommandInfo("status", "What is set", ""),)), slow_to_listen=True)
    await until(lambda: len(updates) == 2)
    assert updates[1]["availableCommands"] == [{"name": "status", "description": "What is set"}]


def test_a_notice_keeps_its_paths_and_its_markdown():
    (update,) = shown(Notice("**Changed** pkg/__init__.py.\n- _More_"))
    assert update["content"]["text"] == "> **Note:** **Changed** `pkg/__init__.py`.\n> - _More_\n\n"


def test_the_next_answer_does_not_run_into_a_report_that_came_between_prompts():
    updates = shown(MessageEnd(Aside("agent", "Fix: Cut it.")), PromptStarted(), MessageEnd(Aside("agent", "Rewound.")))
    assert "".join(update["content"]["text"] for update in updates) == "Fix: Cut it.\n\nRewound."


def test_the_user_reads_a_note_without_its_tag():
    (update,) = shown(MessageEnd(Note("verify", "Run the tests.", summary="The edits are unchecked.")))
    assert update["content"]["text"].strip() == "> **Note:** The edits are unchecked."


def test_a_report_of_several_lines_is_no_passing_notice():
    updates = shown(Notice("Retrying."), Notice("Code review: 1 finding.\n\n- It divides by zero."), notices={})
    assert [update["sessionUpdate"] for update in updates] == ["notice", "agent_message_chunk"]


def test_a_diff_says_whether_its_file_was_moved_or_deleted():
    moved = FileChange("/p/old", "same\n", None), FileChange("/p/new", None, "same\n")
    diffs = cards.diff_content([*moved, FileChange("/p/gone", "x\n", None), FileChange("/p/emptied", "y\n", "")])
    assert {diff["path"]: diff.get("_meta", {}).get("acp-agent") for diff in diffs} == {
        "/p/new": {"movedFrom": "/p/old"},
        "/p/gone": {"deleted": True},
        "/p/emptied": None,
    }
