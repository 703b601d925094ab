import pytest

from acp_agent.extensions.lsp.tool import lsp_tool
from acp_agent.loop.proposals import Location
from acp_agent.loop.tools import ToolError
from tests.support.scripted import limited

RANGE = {"start": {"line": 0, "character": 3}}


def at(path):
    return {"uri": path if isinstance(path, str) else path.as_uri(), "range": RANGE}


async def test_the_proposal_names_what_it_reads(project):
    async with project.serving(fake=""):
        tool = limited(lsp_tool(project.servers), 1_000)
        proposal = (await tool.propose({"action": "hover", "path": "../b.x", "line": 2, "name": "f"})).proposal
    assert (proposal.kind, proposal.locations) == ("search", (Location(str(project.root.parent / "b.x"), 2),))
    assert not project.log


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({}, "needs `path` and `line`"),
        ({"path": "a.x", "line": 0, "column": 1}, "count from 1"),
        ({"path": "a.x", "line": 9, "column": 1}, "has 1 lines"),
        ({"path": "a.x", "line": 1}, "from 1 to 8"),
        ({"path": "a.x", "line": 1, "column": 99}, "Line 1 is: one two"),
        ({"path": "a.x", "line": 1, "name": "on"}, "not on that line"),
        ({"path": "gone.x", "line": 1, "column": 1}, "does not exist"),
        ({"path": "a.txt", "line": 1, "column": 1}, "No language server is installed"),
    ],
)
async def test_a_bad_question_gets_advice(project, arguments, advice):
    project.put("a.x", "one two\n")
    async with project.serving(fake=""):
        with pytest.raises(ToolError, match=advice):
            await project.ask("definition", **arguments)


async def test_source_is_shown_only_where_it_may_be_read(project):
    for name in ("a.x", ".env", "../outside.x"):
        project.put(name, "😀 text\n")
    outside = project.root.parent / "outside.x"
    places = [at(project.root / "a.x"), at(project.root / ".env"), at(outside), at("jdt://library")]
    async with project.serving(fake="", answers=[{"result": places}]):
        rows = (await project.ask("references", path="a.x", line=1, name="text")).splitlines()
    assert rows == ["a.x:1:3 😀 text", f"{outside}:1:3", "jdt://library:1:4"]


async def test_every_shape_of_answer_is_read_and_a_bad_one_costs_only_its_call(project):
    project.put("a.x", "😀 text\n")
    here = at(project.root / "a.x")
    answers = [
        {"error": {"code": -32801, "message": "content modified"}},
        {"result": here},
        {"result": {"contents": ["One.", {"language": "x", "value": "Two."}]}},
        {"result": [{"name": "text", "kind": 12, "containerName": "Outer", "location": here}]},
        {"result": [{"uri": here["uri"], "range": {"start": {"line": "?"}}}]},
        {"error": {"code": -32603, "message": "It broke."}},
    ]
    spot = {"path": "a.x", "line": 1, "column": 3}
    async with project.serving(fake="", answers=answers):
        assert await project.ask("definition", **spot) == "a.x:1:3 😀 text"
        assert await project.ask("hover", **spot) == "One.\n\nTwo."
        assert await project.ask("symbols", path="a.x") == "1:3 function text in Outer"
        for reason in ("malformed answer", "It broke"):
            with pytest.raises(ToolError, match=reason):
                await project.ask("definition", **spot)
        assert await project.ask("hover", **spot) == "Nothing found."
    assert len(project.pids) == 1


async def test_a_long_answer_fits_the_limit(project):
    project.put("a.x", "BAD\n" * 500)
    project.limit = 1_000
    async with project.serving(fake=""):
        answer = await project.ask("diagnostics", path="a.x")
    assert len(answer) <= 1_000 and answer.endswith("[fake]\n[The answer was cut. Use a narrower query.]")
