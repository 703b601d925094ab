"""Sub-agents for a client that has child sessions."""

import json

import pytest

from acp_agent.config.home import Home
from fakes.editor import FILES, SECONDS, Refused, Thread
from fakes.provider import Reply, call

CHILDREN = {**FILES, "subagents": {}}
TASK = call("task", question="What is there?")


def children_of(session):
    ids = dict.fromkeys(update["sessionId"] for update in session.updates("subagent_update"))
    return [Thread(session.editor, id, None) for id in ids]


def test_parallel_sub_agents_read_under_their_own_sessions(world, open_thread):
    for name in "abc":
        world.file(name, "text\n")

    def reply(request):
        return "Seen." if request.results else call("read", path=request.text)

    tasks = Reply(calls=[("task", {"question": name}) for name in "ab"])
    world.model.script(tasks, *[reply] * 4, call("read", path="c"))
    session = open_thread(capabilities=CHILDREN)
    session.prompt()
    readers = {child.updates("session_message")[0]["content"][0]["text"]: child.id for child in children_of(session)}
    reads = {(read["path"][-1], read["sessionId"]) for read in session.editor.received("fs/read_text_file")}
    assert len(readers) == 2 and reads == {*readers.items(), ("c", session.id)}


def test_the_reviewers_terminal_is_its_own_and_the_implementers_is_the_parents(world, open_thread):
    command = call("bash", command="touch ran")
    world.model.script("Findings.", "1. Do it", command, "Did it.", command, json.dumps({"verdict": "DONE"}))
    session = open_thread('mode = "full-access"', capabilities={**CHILDREN, "terminal": True})
    session.editor.offer_terminals()
    session.prompt("/plan do it")
    session.editor.wait_until(lambda: len(session.editor.received("terminal/release")) == 2)
    owners = [session.id, children_of(session)[-1].id]
    for method in ("terminal/create", "terminal/release"):
        assert [params["sessionId"] for params in session.editor.received(method)] == owners


def test_without_child_sessions_a_sub_agents_edit_has_a_card_in_the_parent(world, server, open_thread):
    world.file(".claude/agents/fixer.md", "---\nname: fixer\ndescription: Fixes\n---\nFix.")
    Home(server.environ()).set_trust(world.project, True)
    write = call("write", path="a.txt", content="new\n")
    world.model.script(call("task", question="Fix it.", agent="fixer"), call("list_dir"), write, "Fixed.")
    session = open_thread('mode = "accept-edits"')
    session.prompt()
    _, card = session.cards
    statuses = [update["status"] for update in session.updates() if update.get("toolCallId") == card["toolCallId"]]
    assert statuses == ["pending", "in_progress", "completed"] and card["content"][0]["newText"] == "new\n"
    session.editor.reset()
    assert open_thread(session_id=session.id).cards[1]["content"] == card["content"]


def test_a_load_replays_a_sub_agent_only_to_a_client_that_has_them(world, open_thread):
    world.file("a.txt", "text\n")
    world.model.script(TASK, call("read", path="a.txt"), "One file.", "Found.")
    first = open_thread(capabilities=CHILDREN)
    first.prompt()
    (live,) = children_of(first)
    first.editor.reset()

    session = open_thread(session_id=first.id, capabilities=CHILDREN)
    (child,) = children_of(session)
    about_child = [each for each in session.editor.received("session/update") if child.id in json.dumps(each)]
    assert child.id == live.id and about_child[0]["update"]["title"] == "Task: What is there?"
    assert child.updates("session_message")[0]["content"][0]["text"] == "What is there?"
    assert [card["title"] for card in child.cards] == ["Read a.txt"] and child.said == "One file."
    assert session.cards[0]["content"][0] == {"type": "session", "sessionId": child.id} and session.said == "Found."
    with pytest.raises(Refused, match="sub-agent") as refused:
        child.ask("session/close")
    assert refused.value.code == -32602

    session.editor.reset()
    open_thread(session_id=first.id)
    assert child.id not in json.dumps(session.editor.messages)


def test_a_load_replays_the_phases_of_a_plan_and_a_cancelled_sub_agent(world, open_thread):
    world.model.script("Findings.", Reply("Half a plan", fault="hang"))
    first = open_thread(capabilities=CHILDREN)
    prompt = first.begin("/plan do it")
    first.editor.wait_until(lambda: [child for child in children_of(first) if "Half" in child.said])
    first.cancel()
    prompt.result(SECONDS)
    first.editor.reset()
    children = children_of(open_thread(session_id=first.id, capabilities=CHILDREN))
    assert [child.said for child in children] == ["Findings.", "Half a plan"]
