import json

from acp_agent.extensions.mcp.manager import INDEX_BYTES, MAX_DIRECT_TOOLS, ToolIndex
from acp_agent.loop.messages import ToolCall
from acp_agent.loop.tools import Tool
from tests.support.scripted import limited, use

LIMIT = 6_000


def tools(server, count, description="Does a thing."):
    return [Tool(f"mcp__{server}__thing_{n}", description, {"type": "object"}, None) for n in range(count)]


def test_the_budget_is_on_both_number_and_size():
    index = ToolIndex()
    assert not index.update(tools("a", MAX_DIRECT_TOOLS)) and not index.text
    by_number = index.update(tools("a", MAX_DIRECT_TOOLS + 1))
    assert by_number and index.update(tools("a", 10, "word " * 800)) == by_number


async def test_every_tool_can_be_found_though_the_index_is_cut():
    index = ToolIndex()
    search, _ = index.update([*tools("big", 2000), *tools("small", 3, "Books flights.")])
    assert "mcp__small__: thing_0, thing_1, thing_2\n" in index.text and len(index.text) < INDEX_BYTES + 300
    by_name = (await use(search, query="mcp__big__thing_1999, thing_1998")).text.splitlines()
    assert [json.loads(line)["tool"] for line in by_name] == ["mcp__big__thing_1999", "mcp__big__thing_1998"]
    assert (
        json.loads((await use(search, query="book a flight")).text.splitlines()[0])["description"] == "Books flights."
    )
    everything = (await use(limited(search, LIMIT), query="big")).text
    assert len(everything) <= LIMIT and everything.endswith("more")
    assert "Books" in (await use(search, query='NOT "booking* (² OR')).text
    assert "No MCP tool matches" in (await use(search, query="zebra")).text


def test_a_call_resolves_only_if_nothing_in_it_is_lost_or_ambiguous():
    _, call = ToolIndex().update([*tools("a", 99), *tools("b", 1)])

    def resolved(**arguments):
        meant = call.resolve(ToolCall("mcp_call", arguments))
        return meant and meant[0].name

    assert resolved(tool="thing_1") == "mcp__a__thing_1"
    assert not resolved(tool="thing_0") and not resolved(tool="thing_1", size=2)
