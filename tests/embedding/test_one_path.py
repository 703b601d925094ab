"""Summaries, judges, titles and sub-agents obey the same hooks and tools as the main run."""

import asyncio
import os
from dataclasses import replace

import pytest

from acp_agent import Agent, Cancelled, Done, Hooks, TextDelta, Tool, ToolMessage, ToolResult, UserMessage
from tests.compaction.support import SUMMARY
from tests.support.scripted import ScriptedModel, call


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"], "ACP_AGENT_LSP_ENABLED": "false"})
    return tmp_path


class Hide(Hooks):
    async def convert_to_llm(self, run, messages):
        return [self.hidden(message) for message in messages]

    async def get_api_key(self, run, provider):
        return "from-the-hook"

    def hidden(self, message):
        if isinstance(message, UserMessage):
            return replace(message, content=UserMessage.of(message.text.replace("swordfish", "X")).content)
        if isinstance(message, ToolMessage):
            return replace(message, result=ToolResult.of(message.result.text.replace("hunter2", "Y")))
        return message


async def test_side_requests_get_the_hooks_key_and_none_of_what_it_hides(project):
    main, requests, titled = ScriptedModel(), [], asyncio.Event()

    async def stream(request):
        requests.append(request)
        if request.tools:
            async for event in main(request):
                yield event
            return
        if "title" in request.system:
            titled.set()
        yield TextDelta(SUMMARY + '\n{"verdict": "COMPLETE", "findings": []}')
        yield Done()

    settings = {"critic_model": "custom/critic", "generate_titles": True}
    async with Agent(project, stream=stream, hooks=[Hide()], settings=settings) as agent:
        for number in range(8):
            (project / f"{number}.txt").write_text("hunter2 is on a line that is long enough to count\n" * 400)
            main.steps += [call("read", path=f"{number}.txt"), "Read."]
            await agent.run(f"The password is swordfish. Read file {number}.")
        await titled.wait()
        await agent.run("/compress")
        main.steps += ["Done."]
        await agent.run("Go on.")
    assert "CONTEXT COMPACTION" in str([each.content for each in requests[-1].messages if hasattr(each, "content")])
    assert any(request.model == "custom/critic" for request in requests)
    sent = [
        each.result.text if isinstance(each, ToolMessage) else str(each.content)
        for request in requests
        for each in request.messages
    ]
    assert not [text for text in sent if "swordfish" in text or "hunter2" in text]
    assert {request.options.api_key for request in requests} == {"from-the-hook"}


async def test_a_subagent_uses_the_embedders_read(project):
    async def read(arguments):
        return "from the database"

    (project / "a.txt").write_text("from the disk")
    model = ScriptedModel(call("task", question="What is in a.txt?"), call("read", path="a.txt"), "Found.", "Done.")
    tool = Tool.from_function("read", "Read.", {"type": "object"}, read, kind="read")
    async with Agent(project, stream=model, tools=[tool]) as agent:
        await agent.run("Look.")
    assert model.requests[2].messages[-1].result.text == "from the database"


async def test_a_queued_prompt_that_was_cancelled_is_marked_as_cancelled(project):
    started, requests = asyncio.Event(), []

    async def stream(request):
        requests.append(request)
        if not started.is_set():
            started.set()
            await asyncio.Event().wait()
        yield Done()

    async with Agent(project, stream=stream) as agent:
        first = asyncio.create_task(agent.run("Tidy up."))
        await started.wait()
        queued = asyncio.create_task(agent.run("Also delete the build folder"))
        await asyncio.sleep(0)
        agent.cancel()
        assert [(await each).outcome for each in (first, queued)] == [Cancelled()] * 2
        await agent.run("What is 2+2?")
    _, cancelled, question = [each.text for each in requests[1].messages if isinstance(each, UserMessage)]
    assert cancelled.startswith("[Cancelled by the user") and cancelled.endswith("Also delete the build folder")
    assert question == "What is 2+2?"
