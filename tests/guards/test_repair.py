import json
import random
from dataclasses import replace

import pytest

from acp_agent.guards.repair import CallRepair, repair_arguments
from acp_agent.guards.sloppy import extract_calls, read_json
from acp_agent.loop.tools import Tool
from acp_agent.tools.editing import apply_patch_tool, edit_tool
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.roots import Roots
from tests.support.fake_tools import ROOTS
from tests.support.scripted import Say, ScriptedModel, play

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def shape(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


PAIR = shape("old_text", "new_text", old_text=STRING, new_text=STRING)
SCHEMAS = {
    "read": shape("path", path=STRING, offset=INTEGER, limit=INTEGER),
    "write": shape("path", "content", path=STRING, content=STRING),
    "edit": shape("path", path=STRING, old_text=STRING, new_text=STRING, edits={"type": "array", "items": PAIR}),
    "bash": shape(
        "command", command=STRING, background={"type": "boolean"}, timeout={"type": "number"}, workdir=STRING
    ),
    "list_dir": shape(path=STRING),
    "mcp_tickets": shape(
        file_path=STRING,
        ids={"anyOf": [{"type": "array", "items": INTEGER}, {"type": "null"}]},
        labels={"type": "array", "items": STRING},
        owner={"$ref": "#/$defs/owner"},
        state={"enum": ["in_progress", "done"]},
    )
    | {"additionalProperties": False, "$defs": {"owner": shape("age", age=INTEGER, name=STRING)}},
}


async def attempt(step, roots=ROOTS, *, strict=False, then=()):
    ran = []

    def tool(name):
        async def function(arguments):
            ran.append((name, arguments))
            return "ran"

        return replace(Tool.from_function(name, "", SCHEMAS[name], function), strict=strict)

    step = Say(calls=[step]) if isinstance(step, tuple) else step
    return ran, await play(ScriptedModel(step, *then), CallRepair(roots), tools=[tool(name) for name in SCHEMAS])


READ = ("read", {"path": "a.txt"})


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        (("read", {"path": "a.txt", "offset": None}), READ),
        (("read", {"path": "7", "limit": " 20"}), ("read", {"path": "7", "limit": 20})),
        (("read", {"path": ["a.txt"]}), READ),
        (("read", {"arguments": {"path": "a.txt"}}), READ),
        (("read", '{"path": "a.txt",}'), READ),
        (("read", '{"path": "a.txt"\n"offset": None}'), READ),
        (("read", "```json\n{path: 'a.txt' // the file\n}\n```"), READ),
        (("read", json.dumps('{"path": "a.txt"}')), READ),
        (("read_file", {"file_path": "a.txt"}), READ),
        (("functions.Read", {"filePath": "a.txt"}), READ),
        (("read", {"path": "[a.txt](http://a.txt)"}), READ),
        (("read", {"path": "[the file](a.txt#L3)"}), READ),
        (("read", {"path": "/src/[a.md](https://a.md)"}), ("read", {"path": "/src/a.md"})),
        (("read", {"path": "[a b](file:///src/a%20b)"}), ("read", {"path": "/src/a b"})),
        (
            ("bash", {"command": "true", "background": "False", "timeout": "1.5"}),
            ("bash", {"command": "true", "background": False, "timeout": 1.5}),
        ),
        (
            ("bash", {"command": "serve", "run_in_background": "true"}),
            ("bash", {"command": "serve", "background": True}),
        ),
        (("shell", {"cmd": ["sh", "-c", "a; b"]}), ("bash", {"command": "sh -c 'a; b'"})),
        (
            ("edit", {"path": "a", "old_string": "1", "new_string": "null"}),
            ("edit", {"path": "a", "old_text": "1", "new_text": "null"}),
        ),
        (
            ("edit", {"path": "a", "edits": '{"oldText": "1", "newText": "[2]"}'}),
            ("edit", {"path": "a", "edits": [{"old_text": "1", "new_text": "[2]"}]}),
        ),
        (("mcp_tickets", {"ids": '["1", 2]'}), ("mcp_tickets", {"ids": [1, 2]})),
        (("mcp_tickets", {"ids": "3", "labels": "[wip] x"}), ("mcp_tickets", {"ids": [3], "labels": ["[wip] x"]})),
        (
            ("mcp_tickets", {"owner": {"age": "3", "name": None}, "ids": None}),
            ("mcp_tickets", {"owner": {"age": 3}, "ids": None}),
        ),
        (
            ("mcp_tickets", {"path": "a", "state": "In Progress", "explanation": "why"}),
            ("mcp_tickets", {"file_path": "a", "state": "in_progress"}),
        ),
        (
            ("write", '{"path": "a", "content": "  x,}\n\t// y\\n",}'),
            ("write", {"path": "a", "content": "  x,}\n\t// y\n"}),
        ),
        (("write", r'{"path": "a", "content": "\d+\.py"}'), ("write", {"path": "a", "content": r"\d+\.py"})),
    ],
)
async def test_a_slightly_wrong_call_runs_and_the_model_is_told(sent, meant):
    ran, played = await attempt(sent)
    assert ran == [meant] and "[repaired]" in played.results[0].text


@pytest.mark.parametrize(
    "sent",
    [
        ("write", {"path": "app/[id]/(group)/[x](y).tsx", "content": "[a.txt](http://a.txt)"}),
        ("write", {"path": "a.json", "content": '["1", null,]'}),
        ("read", {"path": "a.txt", "file_path": "b.txt"}),
        ("edit", {"path": "a.txt", "old_text": "1", "replace": True}),
        ("mcp_tickets", {"ids": None, "labels": ["1", "true"]}),
    ],
)
async def test_valid_input_is_left_alone(sent):
    ran, played = await attempt(sent)
    assert ran == [sent] and played.results[0].text == "ran"


async def test_a_file_whose_name_looks_like_a_link_keeps_it(tmp_path):
    (tmp_path / "[a.md](a.md)").touch()
    ran, _ = await attempt(("read", {"path": "[a.md](a.md)"}), Roots(tmp_path))
    assert ran == [("read", {"path": "[a.md](a.md)"})]


@pytest.mark.parametrize(
    ("sent", "told"),
    [
        (("write", '{"path": "a", "content": "half of the fi'), "not a complete JSON object"),
        (("write", '{"path": "a", "content": "whole"'), "not a complete JSON object"),
        (("ls", '{"path": "sr'), "`list_dir`"),
        (("write", '{"path": "a", "content": "say "hi" now"}'), "not a complete JSON object"),
        (("write", r'{"path": "a", "content": "C:\new\dir"}'), "not a complete JSON object"),
        (("write", '{"path": "a", "content": "1"}{"path": "b", "content": "2"}'), "not a complete JSON object"),
        (("write", '{"path": "a", "content": "say "#hi" now",\n}'), "not a complete JSON object"),
        (("write", '{"path": "a", "content": "1", "content": "2",}'), "not a complete JSON object"),
        (("write", {"path": "a", "content": None}), "content"),
        (("write", {"path": "a", "content": {"k": 1}}), "`content`"),
        (("write", {"path": "a", "description": "Adds the helper"}), "content"),
        (("read_file", {"file_path": "a", "limit": "many"}), "limit?: integer"),
        (("read", {"path": "a", "limit": "1.5"}), "`limit`"),
        (("mcp_tickets", {"labels": '["a", "b'}), "`labels`"),
        (("mcp_tickets", {"force": True}), "force"),
        (("wrote", {"path": "a", "content": "x"}), "The nearest is `write`"),
        (("read", "[" * 100_000), "not a complete JSON object"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_what_would_need_a_guess_is_explained_and_does_not_run(sent, told):
    ran, played = await attempt(sent)
    assert not ran and played.results[0].status == "invalid" and told in played.results[0].text


async def test_a_call_that_the_output_limit_cut_is_not_repaired():
    ran, _ = await attempt(Say(calls=[("read_file", {"path": "a.txt"})], stop="length"))
    assert not ran


BODY = '{"name": "read", "arguments": {"path": "a.txt"}}'
TAG = f"<tool_call>\n{BODY}\n</tool_call>"


@pytest.mark.parametrize(
    "text",
    [
        TAG,
        f"<tool_call>[{BODY}]</tool_call>",
        f"<tool_call>{BODY}",
        '<tool_call>{"name": "read", "parameters": "{\\"path\\": \\"a.txt\\"}"}</tool_call>',
        "<tool_call>\n<function=read>\n<parameter=path>\na.txt\n</parameter>\n</function>\n</tool_call>",
        "<function=read>\n<parameter=path>\na.txt\n</parameter>\n</function>\n</tool_call>",
        '<function=read>{"path": "a.txt"}</function>',
        f"{BODY}\n</tool_call>",
        f"[TOOL_CALLS][{BODY}]",
        '[TOOL_CALLS]read[ARGS]{"path": "a.txt"}',
    ],
)
async def test_a_call_written_as_text_runs(text):
    ran, played = await attempt(Say(f"I will `read` it.\n{text}"))
    assert ran == [READ] and "written as text" in played.results[0].text
    assert played.run.added[1].text == "I will `read` it."


@pytest.mark.parametrize(
    "text",
    [
        f"```xml\n{TAG}\n```",
        f"````\n```\n{TAG}\n```\n````",
        f"~~~\n{TAG}",
        f"Write `<tool_call>{BODY}</tool_call>` for that.",
        f"So:\n\n    <tool_call>{BODY}</tool_call>",
        f"> <tool_call>{BODY}</tool_call>",
        f"<think>{TAG}</think>",
        TAG.replace("read", "launch"),
        f"<tool_call>{BODY[:-1]}</tool_call>",
        f"<tool_call>{BODY} is the form.",
    ],
)
async def test_a_quoted_unknown_or_unfinished_call_stays_text(text):
    ran, played = await attempt(Say(text))
    assert not ran and played.run.added[1].text == text


@pytest.mark.parametrize(
    "text", [BODY, f"[{BODY}]", f"<think>Hm.</think>\n{BODY}", BODY.replace("arguments", "parameters")]
)
async def test_a_reply_that_is_only_a_json_call_runs(text):
    ran, _ = await attempt(Say(text))
    assert ran == [READ]


@pytest.mark.parametrize(
    ("text", "requests"),
    [
        (f"Now I read it.\n{BODY}", 2),
        (f"```json\n{BODY}\n```", 2),
        ("<tool_call>read<arg_key>path</arg_key>", 2),
        ("<function=read>\n<parameter=path>a.t", 2),
        (TAG.replace("read", "launch"), 2),
        (f"The server expects {BODY} as its body.", 1),
        ('{"name": "read", "version": "1.0"}', 1),
        ('{"name": "read", "description": "Reads", "parameters": {"type": "object"}}', 1),
        ("Qwen writes <tool_call> before a call.", 1),
    ],
)
async def test_a_doubtful_call_does_not_run_and_goes_back_once(text, requests):
    ran, played = await attempt(Say(text), then=[Say(text)] * 3)
    assert not ran and played.run.turns == requests


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"command": "ls", "description": "Lists"}, {"command": "ls", "description": "Lists"}),
        ({"command": "ls", "cwd": "pkg", "env": None}, {"command": "ls", "workdir": "pkg"}),
        ({"command": "ls", "env": {"A": "1"}}, None),
        ({"command": "ls", "workdir": "a", "cwd": "b"}, None),
    ],
)
async def test_a_strict_tool_drops_no_argument(sent, meant):
    ran, played = await attempt(("bash", sent), strict=True)
    assert ran == ([("bash", meant)] if meant else [])
    assert meant or f"there is no argument `{[*sent][-1]}`" in played.results[0].text


async def test_a_strict_tool_drops_no_argument_inside_a_list():
    edit = {"old_text": "1", "new_text": "2", "occurrence": 2}
    ran, played = await attempt(("edit", {"path": "a", "edits": [edit]}), strict=True)
    assert not ran and "`edits.0`: there is no argument `occurrence`" in played.results[0].text


@pytest.mark.parametrize("seed", range(3))
def test_repair_of_any_arguments_ends_in_json_and_leaves_the_call_as_it_was(seed):
    rng = random.Random(seed)
    schemas = [*SCHEMAS.values(), shape(anything=True, nothing=False, rows={"type": "array", "items": True})]

    def value(depth):
        names = ["path", "file", "edits", "ids", "owner", "age", "args", "anything", "nothing", "rows"]
        nested = {rng.choice(names): value(depth - 1) for _ in range(rng.randrange(3))} if depth else "1e999"
        return rng.choice([None, 1, "2", noise(rng), nested, nested, [nested], json.dumps([nested])])

    for _ in range(150):
        tool = replace(Tool.from_function("a", "", rng.choice(schemas), None), strict=rng.random() < 0.5)
        sent = json.dumps(arguments := {rng.choice(["edits", "ids", "owner", "rows", "cmd"]): value(2)})
        repaired, fixes = repair_arguments(tool, arguments)
        assert json.dumps(arguments) == sent and (fixes or json.dumps(repaired) == sent)
        assert json.loads(json.dumps(repaired, allow_nan=False)) == repaired


async def test_a_call_both_made_and_written_runs_once():
    ran, _ = await attempt(Say(TAG, calls=[READ]))
    assert ran == [READ]


PIECES = [
    "`",
    "```",
    "\n",
    '"',
    "'",
    "\\",
    "{",
    "}",
    "]",
    ",",
    " ",
    "//",
    "é",
    "😀",
    "<tool_call>",
    "</tool_call>",
    "x",
    "\t",
]


def noise(rng, most=12):
    return "".join(rng.choices(PIECES, k=rng.randrange(most)))


@pytest.mark.parametrize("seed", range(3))
def test_sloppy_json_keeps_every_string_and_no_prefix_of_it_is_read(seed):
    rng = random.Random(seed)
    for _ in range(60):
        value = {noise(rng): [noise(rng), rng.random(), None, {"k": noise(rng)}] for _ in range(2)}
        for text in (json.dumps(value, ensure_ascii=rng.random() < 0.5)[:-1] + ",}", repr(value)):
            assert read_json(text) == value
            with pytest.raises(ValueError):  # noqa: PT011
                read_json(text[: rng.randrange(len(text))])


@pytest.mark.parametrize("seed", range(3))
def test_written_calls_come_out_exactly_unless_quoted_or_cut(seed):
    rng = random.Random(seed)
    for _ in range(100):
        parts, expected = [], []
        for _ in range(rng.randrange(1, 5)):
            arguments = {"content": noise(rng)}
            body = json.dumps({"name": "write", "arguments": arguments})
            fence = rng.choice(["", "", "```", "~~~~"])
            parts.append(f"Some `code` and prose.\n\n{fence}\n<tool_call>{body}</tool_call>\n{fence}\n")
            expected += [] if fence else [arguments]
        text = "".join(parts) + f"<tool_call>{body[: rng.randrange(len(body))]}"
        assert [call.arguments for call in extract_calls(text, lambda _: True)[1]] == expected
        junk = noise(rng, 80)
        assert extract_calls(junk, lambda _: True)[:2] == (junk, [])


@pytest.mark.parametrize(
    "sent",
    [
        ("Edit", {"file_path": "a.py", "old_string": "1", "new_string": "2", "replace_all": "false"}),
        ("edit", {"path": "a.py", "oldText": "1", "newText": "2"}),
        ("MultiEdit", {"file_path": "a.py", "edits": '[{"old_string": "1", "new_string": "2"}]'}),
        ("apply_patch", {"input": "*** Begin Patch\n*** Update File: a.py\n@@\n-x = 1\n+x = 2\n*** End Patch"}),
    ],
)
async def test_other_agents_edits_fit_our_own_tools(tmp_path, sent):
    (tmp_path / "a.py").write_text("x = 1\n")
    files = Files(Roots(tmp_path), None, None)
    await play(
        ScriptedModel(Say(calls=[sent])), CallRepair(files.roots), tools=[edit_tool(files), apply_patch_tool(files)]
    )
    assert (tmp_path / "a.py").read_text() == "x = 2\n"
