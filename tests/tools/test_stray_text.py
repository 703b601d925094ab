import pytest

from acp_agent.loop.tools import ToolError
from acp_agent.tools.mistakes import find_stray_text
from tests.support.file_editors import Desk

HEAD = "def first():\n    return 1\n\n\n"
BODY = "def second():\n    total = 2\n    return total\n\n\ndef third():\n    return 3\n"
CODE = HEAD + BODY


@pytest.mark.parametrize(
    "placeholder",
    [
        "# ... the rest of the file stays the same ...",
        "    // ... existing code ...",
        "/* rest of the implementation */",
        "{/* … other components … */}",
        "<!-- remaining sections unchanged -->",
        "# (other functions omitted for brevity)",
        "# Rest of the code remains the same",
        "-- keep existing code here",
        "# ...",
        "// unchanged",
        "def second(): pass  # ... same as before",
        "function second() { /* ... */ }",
        "[rest of file unchanged]",
        "... (remaining code) ...",
        "# Everything else is unchanged.",
        "# ... rest",
        "# ...其余代码保持不变...",
        "// ... resto del código",
        "# second through third unchanged",
        "# All other functions stay as they are",
        "# The rest of the file is identical",
        "# (Keep the remaining helper functions from the original file)",
        "// <snip>",
        "# [...]",
        "# 其余代码保持不变",
    ],
)
def test_a_placeholder_may_not_replace_code_but_may_be_added(placeholder):
    assert "placeholder" in find_stray_text("a.py", CODE, f"{HEAD}{placeholder}\n")
    assert find_stray_text("a.py", CODE, f"{HEAD}{placeholder}\n{BODY}") is None
    assert find_stray_text("a.py", "", f"{HEAD}{placeholder}\n") is None


@pytest.mark.parametrize(
    "real",
    [
        "def second():\n    ...",
        'MARK = "# ... existing code ..."',
        "const all = [...rest, ...other];",
        "call(\n    ...rest,\n)",
        "[first, ...rest] = items;",
        "# The rest of the file is parsed lazily.\nparse()",
        "# Returns the input unchanged if it is empty.\nsame()",
        "# Wait for the others to finish\nwait()",
        "# TODO: write this",
        "names = [\n    'other files...',\n]",
        "# Loading...",
        "# ... and then give up\nfail()",
        ">>> for each in other:\n...     print(each, rest)",
        "url = 'http://example.com/...other'",
    ],
)
def test_real_code_that_looks_alike_may_replace_code(real):
    assert find_stray_text("a.py", CODE, f"{HEAD}{real}\n") is None


@pytest.mark.parametrize(
    ("name", "old", "new", "is_refused"),
    [
        ("a.py", "a = 1\nb = 2\nc = 3\n", "1\ta = 1\n2\tb = 20\n3\tc = 3\n", True),
        ("a.py", "a = 1\nb = 2\n", "a = 1\n2\tb = 20\n", True),
        ("a.py", "", "     1\timport os\n     2\t\n", True),
        ("a.txt", "one\ntwo\n", "1\tuno\n2\tdos\n", True),
        ("a.tsv", "1\tapple\n2\tpear\n", "1\t1\tapple\n2\t2\tpear\n", True),
        ("a.py", "a = 1\n", "a = 1\n[Lines 1-1 of 9. For more: offset=2]\n", True),
        ("a.js", "xyz\n", "x… [3 characters; for more: offset=1 limit=1 column=2]\n", True),
        ("a.tsv", "", "1\tapple\n2\tpear\n", False),
        ("a.tsv", "id\tname\n", "id\tname\n1\tapple\n", False),
        ("a.tsv", "name\napple\npear\n", "id\tname\n1\tapple\n2\tpear\n", False),
        ("a.md", "* one\n* two\n* three\n", "<!-- list unchanged ... -->\n", True),
        ("a.sql", "COPY t;\n1\tapple\n", "COPY t;\n1\tapple\n3\tpear\n", False),
        ("a.py", "a = 1\n", 'a = """\n1\tapple\n2\tpear\n"""\n', False),
        ("a.py", "", 'assert "[Lines 1-1 of 9. For more: offset=2]" in page\n', False),
    ],
)
def test_what_read_adds_is_told_from_a_table(name, old, new, is_refused):
    assert bool(find_stray_text(name, old, new)) == is_refused


async def test_no_tool_writes_it(tmp_path):
    desk, lazy = Desk(tmp_path), "# ... existing code ...\n"
    path = desk.file("a.py", CODE)
    page = await desk.read(path)
    removal = "".join(f"-{line}\n" for line in BODY.splitlines())
    for attempt, said in [
        (lambda: desk.write(path, HEAD + lazy), "placeholder"),
        (lambda: desk.edit(path, BODY, lazy), "placeholder"),
        (lambda: desk.patch(f"--- a/a.py\n+++ b/a.py\n@@\n{removal}+{lazy}"), "placeholder"),
        (lambda: desk.write(path, page), "line numbers"),
        (lambda: desk.write("copy.txt", page), "line numbers"),
    ]:
        with pytest.raises(ToolError, match=said):
            await attempt()
    assert desk.tree() == {"a.py": CODE.encode()}


@pytest.mark.parametrize("fence", ["```", "~~~~"])
def test_an_example_in_markdown_may_leave_code_out(fence):
    old = f"Use it:\n\n{fence}js\nsetUp();\nconnect();\nrun();\n{fence}\n\nOne.\nTwo.\n"
    assert find_stray_text("README.md", old, old.replace("setUp();\nconnect();", "// ...")) is None
    assert find_stray_text("README.md", old, old.replace("setUp();", "// ... other options")) is None
    assert "placeholder" in find_stray_text("README.md", old, old.replace("One.\nTwo.", "// ..."))
    assert "placeholder" in find_stray_text("a.md", f"{fence}\n{CODE}{fence}", f"{fence}\n# ... as before\n{fence}")
