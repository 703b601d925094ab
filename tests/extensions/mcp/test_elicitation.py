import json

import anyio
import pytest

from acp_agent.loop.tools import ToolError
from tests.extensions.mcp.rig import FakeElicitor, connected, scripted, until
from tests.support.scripted import use

SIZE = {"type": "string", "enum": ["s", "l"]}
FORM = {"message": "Which?", "requestedSchema": {"type": "object", "properties": {"size": SIZE}, "required": ["size"]}}
LINK = {"mode": "url", "message": "Pay.", "url": "https://pay.example/1", "elicitationId": "theirs"}


async def accept(request):
    return {"action": "accept", "content": {"size": "l"}}


async def test_a_form_reaches_the_editor_and_the_wait_does_not_count_against_the_timeout(tmp_path):
    async def slowly(request):
        await anyio.sleep(0.7)
        return await accept(request)

    editor = FakeElicitor(slowly)
    async with connected(tmp_path, editor, s=scripted(tmp_path, {"ask": FORM}, timeout=0.6)) as rig:
        assert json.loads((await use(rig.tool("ping"))).text) == {"action": "accept", "content": {"size": "l"}}
    (request,) = editor.requests
    assert request["message"] == "The MCP server “s” asks: Which?" and request["toolCallId"]
    assert request["requestedSchema"] == FORM["requestedSchema"]


async def test_choices_keep_the_titles_that_are_given_in_the_older_way(tmp_path):
    schema = {"type": "object", "properties": {"size": SIZE | {"enumNames": ["Small", "Large"]}}}
    server = scripted(tmp_path, {"ask": FORM | {"requestedSchema": schema}})
    async with connected(tmp_path, editor := FakeElicitor(accept), s=server) as rig:
        await use(rig.tool("ping"))
    choices = [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]
    assert editor.requests[0]["requestedSchema"]["properties"] == {"size": {"type": "string", "oneOf": choices}}


async def test_a_cancelled_call_withdraws_its_question(tmp_path):
    withdrawn = []

    async def never(request):
        try:
            call.cancel()
            await anyio.sleep_forever()
        finally:
            withdrawn.append(request)

    async with connected(tmp_path, FakeElicitor(never), s=scripted(tmp_path, {"ask": FORM})) as rig:
        with anyio.CancelScope() as call:
            await use(rig.tool("ping"))
        await until(lambda: withdrawn)


@pytest.mark.parametrize(("url", "action"), [(LINK["url"], "accept"), ("file:///notes.txt", "decline")])
async def test_only_a_web_link_is_shown(tmp_path, url, action):
    editor = FakeElicitor(accept)
    async with connected(tmp_path, editor, s=scripted(tmp_path, {"ask": LINK | {"url": url}})) as rig:
        assert json.loads((await use(rig.tool("ping"))).text) == {"action": action}
    assert editor.completed == [request["elicitationId"] for request in editor.requests]
    assert len(editor.requests) == (action == "accept") != bool(rig.notices)


@pytest.mark.parametrize(("question", "modes"), [(FORM, ()), (LINK, ("form",))])
async def test_a_question_that_cannot_be_shown_is_refused_and_reported_once(tmp_path, question, modes):
    async with connected(tmp_path, FakeElicitor(accept, modes), s=scripted(tmp_path, {"ask": question})) as rig:
        for _ in range(2):
            assert "error" in json.loads((await use(rig.tool("ping"))).text)
        assert len(rig.told("cannot be shown here")) == 1


async def test_a_call_that_needs_a_visit_first_says_so(tmp_path):
    error = json.dumps({"code": -32042, "message": "Visit first", "data": {"elicitations": [LINK]}})
    script = {"tools/call": f'{{"jsonrpc": "2.0", "id": ID, "error": {error}}}'}
    async with connected(tmp_path, s=scripted(tmp_path, script)) as rig:
        with pytest.raises(ToolError, match=r"visit https://pay\.example/1"):
            await use(rig.tool("ping"))
