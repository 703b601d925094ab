"""What every wire format must do with a willing model.

With `-m hosted` the same tests go to the model in ACP_AGENT_MODEL, with the keys in the environment.
"""

import os
from dataclasses import replace

import pytest

from acp_agent.loop.messages import AssistantMessage, Text, Thinking, ToolCall, ToolMessage, ToolResult, UserMessage
from fakes.provider import APIS, Reply, call
from tests.providers.asking import PNG, READ, ask, results, tool, user

READ_IT = user("Use the read tool on a.txt, then tell me the word in it.")


@pytest.fixture(params=[*APIS, pytest.param("hosted", marks=[pytest.mark.hosted, pytest.mark.timeout(900)])])
def providers(request, connect, fake):
    if request.param != "hosted":
        yield connect(request.param)
        assert not fake.refused
    elif "ACP_AGENT_MODEL" in os.environ:
        yield connect(environ=os.environ, retry=None)
    else:
        pytest.skip("set ACP_AGENT_MODEL and its provider's key")


async def test_text_streams_and_is_counted(providers, fake):
    fake.script(Reply(["po", "ng"]))
    reply = await ask(providers, user("Answer with the one word: pong"))
    assert "pong" in reply.text.lower() and reply.stop_reason == "stop"
    assert reply.usage.input > 0 and reply.usage.output > 0


@pytest.mark.parametrize("thinking", ["off", "high"])
async def test_a_call_and_its_result_make_a_round_trip(providers, fake, thinking):
    fake.script(replace(call("read", path="a.txt"), thinking="I should look."), lambda request: request.results[0])
    first = await ask(providers, READ_IT, thinking=thinking)
    assert [(each.name, each.arguments) for each in first.calls] == [("read", {"path": "a.txt"})]
    second = await ask(providers, READ_IT, first, *results(first, "marmalade"), thinking=thinking)
    assert "marmalade" in second.text.lower()


async def test_calls_can_be_forbidden_while_the_tools_stay(providers, fake):
    fake.script(lambda request: call("read", path="a.txt") if request.allows_tools else "I cannot.")
    assert not (await ask(providers, READ_IT, allow_tools=False)).calls


async def test_a_request_needs_neither_tools_nor_a_system_prompt(providers):
    assert (await ask(providers, user("Say hello."), tools=(), system="")).text


async def test_the_output_limit_is_reported(providers, fake):
    fake.script(Reply("1, 2,", stop="length"))
    reply = await ask(providers, user("Count from 1 to 5000, leaving no number out."), max_tokens=5)
    assert reply.stop_reason == "length"


async def test_images_are_taken_in_prompts_and_results(providers):
    shown = AssistantMessage((ToolCall("read", {"path": "b.png"}),))
    result = ToolMessage(shown.calls[0].id, "read", ToolResult((PNG,)))
    assert (await ask(providers, UserMessage((Text("Is b.png the colour of this?"), PNG)), shown, result)).content


async def test_a_battered_history_from_another_provider_is_taken(providers):
    calls = (
        ToolCall("files.read", {}, provider_id="a|b", unparsed='{"pa'),
        ToolCall("read", {"path": "\ud83d"}, provider_id="a|b", state={"thoughtSignature": "Zm9yZWlnbg=="}),
    )
    history = [
        user("Look around."),
        AssistantMessage((Thinking("Hm.", {"signature": "foreign"}), Text(" "), *calls), model="other/model"),
        ToolMessage(calls[1].id, "read", ToolResult.of("")),
        user("Stop."),
        AssistantMessage((), stop_reason="aborted"),
        ToolMessage("lost", "read", ToolResult.of("stray")),
        user("Just say hello."),
    ]
    assert (await ask(providers, *history, thinking="low")).content


async def test_awkward_tools_are_taken_and_called_by_their_own_names(providers, fake):
    schema = {"oneOf": [{"$ref": "#/$defs/file"}], "$defs": {"file": READ.parameters}}
    fake.script(lambda request: call(request.tools[0], path="a.txt"))
    reply = await ask(providers, READ_IT, tools=[tool("files.read", schema)])
    assert [each.name for each in reply.calls] == ["files.read"]
