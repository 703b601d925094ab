import asyncio
import os
import subprocess
import sys

import pytest

import acp_agent
from acp_agent import (
    Agent,
    AgentEnd,
    AgentError,
    AwaitingApproval,
    Cancelled,
    Failed,
    Hooks,
    MessageUpdate,
    ModelError,
    Success,
    Tool,
    ToolLoopLimit,
    ToolResult,
)
from fakes import provider as fake_provider
from tests.support.docs import EXAMPLES
from tests.support.scripted import Say, ScriptedModel, call

EDIT = call("edit", path="a.txt", old_text="old", new_text="new")


@pytest.fixture
def project(tmp_path, monkeypatch):
    environ = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "ACP_AGENT_LSP_ENABLED": "false"}
    monkeypatch.setattr(os, "environ", environ)
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "a.txt").write_text("old\n")
    return tmp_path / "project"


async def defer(request):
    return "defer"


def run_example(world, name, typed=""):
    script = world.home / name
    script.write_text(EXAMPLES[name])
    done = subprocess.run(
        [sys.executable, script], cwd=world.project, env=world.environ(), input=typed, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_example_with_default_tools_looks_but_does_not_change(world):
    world.file("README.md", "It sorts.\n")
    (world.home / "config.toml").write_text('mode = "full-access"')
    steps = fake_provider.call("read", path="README.md"), fake_provider.call("bash", command="touch made")
    world.model.script(*steps, "It sorts things.")
    assert run_example(world, "explain.py") == "It sorts things.\n"
    assert "It sorts." in world.model.last.results[0] and not (world.project / "made").exists()
    assert not (world.home / "sessions.db").exists()


def test_the_example_with_its_own_tool_and_approver_resumes(world):
    world.model.script(*(fake_provider.call("deploy", target=each) for each in ("staging", "production")), "Live.")
    assert run_example(world, "deploy.py", "y\n").splitlines() == [
        "Deploying to staging",
        "Allow {'target': 'production'}? Deploying to production",
        "Live.",
    ]
    assert world.model.last.tools == ["deploy"]


def test_the_example_with_its_own_stream_function_cancels(world):
    assert run_example(world, "parrot.py").split() == ["one", "two", "three", "stop", "True"]
    assert not world.model.requests


def test_importing_the_package_loads_nothing_else():
    code = "import sys; before = set(sys.modules); import acp_agent; print(*set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["acp_agent"]


def test_only_listed_names_are_public():
    assert all(getattr(acp_agent, name) for name in acp_agent.__all__) and "Agent" in dir(acp_agent)
    assert not hasattr(acp_agent, "Session")


@pytest.mark.parametrize(
    ("decision", "outcome", "text"), [("allow", Success(), "new\n"), ("reject", Success("rejected"), "old\n")]
)
async def test_another_agent_resumes_with_the_decision(project, decision, outcome, text):
    options = {"stream": ScriptedModel(EDIT), "home": project.parent / "home"}
    async with Agent(project, approver=defer, **options) as agent:
        paused, session_id = (await agent.run("Go.")).outcome, agent.session_id
    assert isinstance(paused, AwaitingApproval) and paused.proposal.changes[0].new == "new\n"
    async with Agent(project, session_id=session_id, **options) as agent:
        assert (await agent.resume(decision)).outcome == outcome
        assert (project / "a.txt").read_text() == text
        with pytest.raises(AgentError, match="No call awaits"):
            await agent.resume("allow")


async def test_a_rejection_holds_even_where_nobody_would_be_asked_any_more(project):
    both = Say(calls=[*EDIT.calls, ("write", {"path": "b.txt", "content": "b"})])
    options = {"stream": ScriptedModel(both), "home": project.parent / "home"}
    async with Agent(project, approver=defer, **options) as agent:
        await agent.run("Go.")
        session_id = agent.session_id
    async with Agent(project, session_id=session_id, mode="full-access", **options) as agent:
        assert (await agent.resume("reject")).outcome == Success("rejected")
        assert (await agent.run("Say so.")).outcome == Success()
    assert [path.read_text() for path in project.iterdir()] == ["old\n"]


async def test_a_yes_does_not_hold_for_a_proposal_that_has_changed(project):
    async with Agent(project, stream=ScriptedModel(EDIT), approver=defer) as agent:
        await agent.run("Go.")
        (project / "a.txt").write_text("old\ntyped\n")
        assert (await agent.resume("allow")).outcome.proposal.changes[0].new == "new\ntyped\n"
        assert (await agent.resume("allow")).outcome == Success()
    assert (project / "a.txt").read_text() == "new\ntyped\n"


async def test_a_failure_and_a_limit_are_outcomes(project):
    model = ScriptedModel(ModelError("other", "Broken."), call("list_dir"), "Best effort.")
    async with Agent(project, stream=model, settings={"max_turns": 1}) as agent:
        failed, limited = await agent.run("One."), await agent.run("Two.")
    assert isinstance(failed.outcome, Failed) and str(failed.outcome.error) == "Broken."
    assert isinstance(limited.outcome, ToolLoopLimit) and limited.text == "Best effort."


async def test_cancelling_the_awaiting_task_leaves_a_usable_conversation(project):
    events, streaming = [], asyncio.Event()

    def on_event(event):
        events.append(event)
        if isinstance(event, MessageUpdate):
            streaming.set()
            raise RuntimeError("a listener's bug")

    async with Agent(project, stream=ScriptedModel(Say("Hm", hang=True)), on_event=on_event) as agent:
        task = asyncio.create_task(agent.run("One."))
        await streaming.wait()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and AgentEnd(Cancelled()) in events
        assert (await agent.run("Two.")).text == "Done."


async def test_own_tools_hooks_and_prompt_join_the_chosen_built_in_tools(project):
    async def read(arguments):
        return "mine"

    class Mark(Hooks):
        async def after_tool_call(self, run, message):
            return ToolResult.of(f"<{message.result.text}>")

    model = ScriptedModel(call("read"))
    tool = Tool.from_function("read", "Reads.", {"type": "object"}, read, kind="read")
    options = {"tools": [tool], "builtin_tools": ["grep"], "hooks": [Mark()], "system_prompt": "Be brief."}
    async with Agent(project, stream=model, **options) as agent:
        await agent.run("Go.")
    request = model.requests[-1]
    assert sorted(tool.name for tool in request.tools) == ["grep", "read"] and request.system.endswith("Be brief.")
    assert request.messages[-1].result.text == "<mine>"


async def test_mistakes_are_explained(project):
    with pytest.raises(ValueError, match="max_turn"):
        Agent(project, settings={"max_turn": 3})
    with pytest.raises(AgentError, match="async with"):
        await Agent(project).run("Go.")
    for agent, words in [
        (Agent(project), "No model"),
        (Agent(project / "missing"), "not a folder"),
        (Agent(project, session_id="nothing"), "nothing"),
    ]:
        with pytest.raises(AgentError, match=words):
            await agent.__aenter__()


async def test_the_callers_exception_comes_out_as_it_is(project):
    with pytest.raises(KeyError):
        async with Agent(project, stream=ScriptedModel()):
            raise KeyError
