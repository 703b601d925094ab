"""Members of `session/update` that a client may rely on, and the ends of a session's life."""

import pytest

from fakes.editor import FILES, Refused, text
from fakes.provider import Reply, call

CHUNKS = ("user_message_chunk", "agent_thought_chunk", "agent_message_chunk")


def messages(session):
    """The text of each message, by its id."""
    found = {}
    for chunk in session.updates(*CHUNKS):
        found[chunk["messageId"]] = found.get(chunk["messageId"], "") + chunk["content"]["text"].strip()
    return found


def test_a_message_has_one_id_which_a_replay_keeps(world, open_thread):
    world.model.script(Reply(["Lo", "oking."], call("list_dir").calls, thinking="Hm."), "Seen.")
    session = open_thread()
    session.prompt("Look.")
    live = messages(session)
    assert list(live.values()) == ["Hm.", "Looking.", "Seen."]
    session.editor.reset()
    prompt, *replies = messages(open_thread(session_id=session.id)).items()
    assert prompt[1] == "Look." and replies == list(live.items())


def test_cards_name_their_tool_live_and_replayed(world, open_thread):
    world.model.script(Reply(calls=[("write", {"path": "a", "content": "a"}), ("read", {})]))
    session = open_thread()
    session.prompt()
    assert [update["name"] for update in session.updates("tool_call")] == ["write", "read"]
    assert session.permission_requests[0]["toolCall"]["name"] == "write"
    session.editor.reset()
    assert [card["name"] for card in open_thread(session_id=session.id).cards] == ["write", "read"]


def test_a_client_with_plan_operations_gets_only_those(world, open_thread):
    todo = {"content": "Look", "status": "completed"}
    world.model.script(call("todo_write", todos=[todo]), call("todo_write", todos=[]))
    session = open_thread(capabilities={**FILES, "plan": {}})
    session.prompt()
    written, removed = session.updates("plan", "plan_update", "plan_removed")
    assert written["plan"] == {"type": "items", "planId": removed["planId"], "entries": [todo | {"priority": "medium"}]}


def test_an_empty_prompt_is_answered_in_the_chat(world, open_thread):
    assert "empty" in open_thread().answer_to(" ") and not world.model.requests


@pytest.mark.parametrize("method", ["session/close", "session/delete"])
def test_ending_a_session_twice_succeeds(open_thread, method):
    session = open_thread()
    assert [session.ask(method), session.ask(method)] == [{}, {}]


@pytest.mark.parametrize("method", ["session/prompt", "session/load", "session/resume", "session/set_mode"])
def test_the_error_for_an_unknown_session_names_it(world, open_thread, method):
    with pytest.raises(Refused) as refused:
        open_thread().editor.ask(method, sessionId="gone", cwd=str(world.project), prompt=[text("Hi.")], modeId="ask")
    assert (refused.value.code, refused.value.data) == (-32002, {"sessionId": "gone"})
