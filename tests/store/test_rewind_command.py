"""/rewind, /redo, /diff and a busy store, in a whole session with a scripted model."""

import asyncio
import os
import sqlite3
from contextlib import closing
from functools import partial

import anyio
import pytest

from acp_agent import Agent, Hooks, Notice, PlanChanged, ToolEnd, ToolMessage, ToolResult
from acp_agent.store.store import BRIEF_SECONDS
from tests.support.scripted import Say, ScriptedModel, call


@pytest.fixture
def file(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "a.txt").write_text("0\n")
    return tmp_path / "project" / "a.txt"


@pytest.fixture
def agent(tmp_path, file, monkeypatch):
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home")})
    settings = {"lsp": {"enabled": False}, "generate_titles": False}
    return partial(Agent, file.parent, home=tmp_path / "home", mode="full-access", settings=settings)


def counting(*numbers):
    """Each prompt changes the file to the next number."""
    steps = [(call("edit", path="a.txt", old_text=str(n - 1), new_text=str(n)), Say(f"Made {n}.")) for n in numbers]
    return [step for pair in steps for step in pair]


async def seen(agent, model):
    await agent.run("Next.")
    return "\n".join(getattr(message, "text", "") for message in model.requests[-1].messages)


async def test_rewind_takes_back_files_and_conversation_and_holds_after_a_reload(agent, file):
    todo = call("todo_write", todos=[{"content": "Count", "status": "completed"}])
    model, events = ScriptedModel(*counting(1), todo, *counting(2), Say("Idle."), *counting(3)), []
    async with agent(stream=model, on_event=events.append) as first:
        for text in ("One.", "Two.", "/goal Reach ten.", "/goal clear", "Wait.", "/status", "Three."):
            await first.run(text)
        for wrong in ("/rewind 5", "/rewind all", "/rewind 0", "/rewind -1", "/undo 2", "/redo it"):
            assert "Nothing was changed" in (await first.run(wrong)).text and file.read_text() == "3\n"
        assert "-0\n+3" in (await first.run("/diff all")).text and "-2\n+3" in (await first.run("/diff")).text
        answer = (await first.run("/rewind 3")).text
        session_id = first.session_id
    assert file.read_text() == "1\n" and all(f"```\n{text}\n```" in answer for text in ("Two.", "Wait.", "Three."))
    assert [event.todos for event in events if isinstance(event, PlanChanged)][-1] == ()
    async with agent(stream=model, session_id=session_id) as second:
        context = await seen(second, model)
        assert "Made 1." in context and not any(text in context for text in ("Two.", "Made 3.", "undo", "rewind"))
        await second.run("/export all.md")
    assert "Made 3." in file.with_name("all.md").read_text()


async def test_redo_returns_rewinds_and_undos_in_reverse_order_also_after_a_reload(agent, file):
    model, states = ScriptedModel(*counting(1, 2, 3, 4)), []
    async with agent(stream=model) as first:
        for text in ("One.", "Two.", "Three.", "Four.", "/undo", "/rewind", "/rewind 2", "/undo"):
            await first.run(text)
        session_id = first.session_id
    async with agent(stream=model, session_id=session_id) as second:
        for _ in range(5):
            answer = (await second.run("/redo")).text
            states.append((int(file.read_text()), "model sees" in answer))
        assert states == [(1, False), (3, True), (3, True), (4, False), (4, False)] and "nothing" in answer
        assert "Made 4." in await seen(second, model)


async def test_the_model_hears_of_what_a_rewind_had_to_leave(agent, file):
    model = ScriptedModel(*counting(1))
    async with agent(stream=model) as session:
        await session.run("One.")
        file.write_text("mine\n")
        assert "Left alone `a.txt`" in (await session.run("/rewind")).text
        context = await seen(session, model)
    assert "Left alone `a.txt`" in context and "Made 1." not in context and file.read_text() == "mine\n"


async def test_a_locked_store_holds_up_a_tool_but_not_a_cancel_and_loses_nothing(agent, file, tmp_path):
    class LockBeforeTool(Hooks):
        async def before_tool_call(self, run, call):
            rival.execute("BEGIN IMMEDIATE")
            scope.deadline = anyio.current_time() + 0.4

    model = ScriptedModel(*counting(1))
    async with agent(stream=model, hooks=[LockBeforeTool()]) as session:
        with closing(sqlite3.connect(tmp_path / "home" / "sessions.db", isolation_level=None)) as rival:
            with anyio.CancelScope() as scope:
                await session.run("One.")
            assert scope.cancelled_caught and file.read_text() == "0\n"
        session_id = session.session_id
    async with agent(stream=model, session_id=session_id) as again:
        assert "One." in await seen(again, model)


@pytest.mark.parametrize("ending", ["unlock", "cancel", "cancel the caller's scope"])
async def test_a_call_is_shown_as_ended_only_once_it_is_saved_or_cancelled(agent, tmp_path, ending):
    class LockAfterTool(Hooks):
        async def after_tool_call(self, run, message):
            rival.execute("BEGIN IMMEDIATE")
            end = {"unlock": rival.rollback, "cancel": session.cancel}.get(ending, scope.cancel)
            asyncio.get_running_loop().call_later(3 * BRIEF_SECONDS, end)

    def on_event(event):
        if isinstance(event, ToolEnd):
            was_locked.append(rival.in_transaction)
        elif isinstance(event, Notice):
            notices.append(event.text)

    was_locked, notices, model = [], [], ScriptedModel(call("read", path="a.txt"))
    async with agent(stream=model, hooks=[LockAfterTool()], on_event=on_event) as session:
        with closing(sqlite3.connect(tmp_path / "home" / "sessions.db", isolation_level=None)) as rival:
            with anyio.CancelScope() as scope:
                await session.run("Read it.")
    assert was_locked == [ending != "unlock"]
    assert "not being saved" not in str(notices)


async def test_a_policys_own_shielded_card_does_not_hold_up_a_cancel_on_a_locked_store(agent, tmp_path):
    class OwnCard(Hooks):
        async def get_followup_messages(self, run):
            rival.execute("BEGIN IMMEDIATE")
            session.cancel()
            await run.emit_shielded(ToolEnd(ToolMessage("own", "edit", ToolResult.of("Done."))))
            return ()

    events = []
    async with agent(stream=ScriptedModel("Hello."), hooks=[OwnCard()], on_event=events.append) as session:
        with closing(sqlite3.connect(tmp_path / "home" / "sessions.db", isolation_level=None)) as rival:
            await session.run("Hello.")
    assert any(isinstance(event, ToolEnd) for event in events) and "not being saved" not in str(events)


async def test_redo_returns_a_rewind_before_an_earlier_undo(agent, file):
    async with agent(stream=ScriptedModel(*counting(1))) as session:
        for text in ("One.", "Just talk.", "/undo", "/rewind"):
            await session.run(text)
        assert "model sees" in (await session.run("/redo")).text and file.read_text() == "0\n"
        await session.run("/redo")
    assert file.read_text() == "1\n"
