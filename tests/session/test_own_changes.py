"""Commands, jobs, undo, review feedback and the guards, together in a whole session."""

import os
from functools import partial

import anyio
import pytest

from acp_agent import Agent
from acp_agent.tools.commands import Job
from acp_agent.workspace.files.files import Files
from tests.support.scripted import ScriptedModel, call

EDIT = call("edit", path="a.txt", old_text="one", new_text="two")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "a.txt").write_text("one\n")
    return tmp_path / "project" / "a.txt"


@pytest.fixture
def agent(tmp_path, file, monkeypatch):
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home")})
    return partial(Agent, file.parent, home=tmp_path / "home", mode="full-access", settings={"lsp": {"enabled": False}})


def tags(model):
    return [message.tag for message in model.requests[-1].messages if hasattr(message, "tag")]


async def test_after_a_reload_only_the_users_changes_are_reported(agent, file):
    model = ScriptedModel(EDIT, call("bash", command="echo more >> a.txt"))
    async with agent(stream=model) as first:
        await first.run("Change it.")
        session_id = first.session_id
    async with agent(stream=model, session_id=session_id) as second:
        await second.run("Go on.")
        assert tags(model) == []
        file.write_text("one\n")
        await second.run("Go on.")
        assert tags(model) == ["outside-changes"]


async def test_the_model_hears_of_an_undo_that_was_stopped(agent, monkeypatch):
    async def stop(*arguments):
        scope.cancel()
        await anyio.sleep_forever()

    model = ScriptedModel(EDIT)
    monkeypatch.setattr(Files, "restore", stop)
    async with agent(stream=model) as session:
        await session.run("Change it.")
        with anyio.CancelScope() as scope:
            await session.run("/undo")
        await session.run("Go on.")
    assert tags(model) == ["undo"]


async def test_what_a_job_changes_while_it_is_awaited_is_the_agents_own_work(agent, file, monkeypatch):
    async def let_it_go_on(job, seconds, *arguments, follow=Job.follow):
        if seconds == 30:
            (file.parent.parent / "go").touch()
        await follow(job, seconds, *arguments)

    monkeypatch.setattr(Job, "follow", let_it_go_on)
    command = "until [ -e ../go ]; do sleep 0.01; done; echo more >> a.txt; touch made"
    model = ScriptedModel(EDIT, call("bash", command=command, background=True), call("job", id=1, wait=30))
    async with agent(stream=model) as session:
        await session.run("Change it.")
        assert file.read_text() == "two\nmore\n" and tags(model) == []
        await session.run("/undo")
    assert file.read_text() == "one\n" and not (file.parent / "made").exists()


async def test_a_change_that_only_the_disk_shows_makes_a_call_new(agent):
    look = call("read", path="a.txt")
    changes = [call("bash", command=f"sh -c 'echo {n} > a.txt'") for n in range(2)]
    model = ScriptedModel(look, changes[0], look, changes[1], look)
    async with agent(stream=model) as session:
        await session.run("Change it.")
    assert model.requests[-1].messages[-1].result.status == "ok"
