import json
import random
from pathlib import PurePath

import pytest

from acp_agent.loop.proposals import FileChange
from acp_agent.loop.tools import ToolError
from acp_agent.session.mentions import user_content
from acp_agent.workspace.text.notebooks import parse_notebook
from tests.support.file_editors import Desk

PLOT = {"output_type": "display_data", "metadata": {}, "data": {"image/png": "QUJD" * 500, "text/plain": ["<Figure>"]}}
PRINTED = {"output_type": "stream", "name": "stdout", "text": ["total = 1\n"]}
CELLS = [
    {"cell_type": "markdown", "id": "a", "metadata": {}, "source": "# Café\n"},
    {"cell_type": "code", "id": "b", "metadata": {}, "outputs": [PRINTED, PLOT], "source": ["total = 1\n", "show()"]},
    {"cell_type": "code", "id": "c", "metadata": {"zoom": 1.50}, "outputs": [], "source": []},
]
NOTEBOOK = {"cells": CELLS, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}


@pytest.fixture(params=[1, "\t", None])
def desk(tmp_path, request):
    desk = Desk(tmp_path)
    desk.dump = lambda notebook: json.dumps(notebook, indent=request.param).replace("1.5", "1.50") + "\n"
    desk.path = desk.file("n.ipynb", desk.dump(NOTEBOOK))
    return desk


async def test_it_is_read_and_mentioned_as_cells(desk):
    [mention] = await user_content([{"type": "resource_link", "uri": "n.ipynb"}], desk.files, lambda _: True)
    for text in (await desk.read(desk.path), mention.text):
        assert "4\t# %% [cell 2] code\n5\ttotal = 1\n6\tshow()\n7\t# %% [cell 2] output\n8\ttotal = 1\n" in text
        assert "<Figure> [image/png left out]" in text and "QUJD" not in text


async def test_an_edit_changes_only_the_source_of_its_cell(desk):
    await desk.edit(desk.path, "total = 1", 'total = 2\nprint("ready")')
    edited = CELLS[1] | {"source": ["total = 2\n", 'print("ready")\n', "show()"]}
    assert desk.path.read_text() == desk.dump(NOTEBOOK | {"cells": [CELLS[0], edited, CELLS[2]]})


async def test_cells_are_added_and_deleted_by_their_markers(desk):
    await desk.edit(desk.path, "# %% [cell 2] code\ntotal = 1\nshow()\n", "# %% [new cell] code\nfresh()\n")
    new = json.loads(desk.path.read_text())["cells"][1]
    assert (new["source"], new["outputs"], new["execution_count"], len(new["id"])) == (["fresh()"], [], None, 8)
    assert desk.path.read_text() == desk.dump(NOTEBOOK | {"cells": [CELLS[0], new, CELLS[2]]})


SHOWN = "# %% [cell 2] code\ntotal = 1\nshow()\n"


@pytest.mark.parametrize(
    ("new", "ids"),
    [
        ("# %% [cell 2] code\nimport os\n# %% [cell 3] code\ntotal = 1\nshow()\n", "a?bc"),
        ("# %% [cell 2] code\nimport os\n# %% [cell 3] code\ntotal = 2\nshow()\n", "a?bc"),
        ("# %% [cell 2] code\nimport os\n# %% [new cell] code\ntotal = 1\nshow()\n", "a?bc"),
        ("# %% [cell 2] code\nimport os\n# %% [cell 2] code\ntotal = 1\nshow()\n", "a?bc"),
        (f"{SHOWN}# %% [cell 3] code\nimport os\n", "ab?c"),
        ("# %% [cell 2] code\nimport os\n", "abc"),
    ],
)
async def test_a_renumbered_cell_keeps_what_is_its_own(desk, new, ids):
    await desk.edit(desk.path, SHOWN, new)
    cells = json.loads(desk.path.read_text())["cells"]
    assert "".join(cell["id"] if len(cell["id"]) == 1 else "?" for cell in cells) == ids
    assert [cell["id"] for cell in cells if cell.get("outputs")] == ["b"]


async def test_a_change_of_type_drops_nothing(desk):
    await desk.edit(desk.path, "[cell 2] code", "[cell 2] markdown")
    assert json.loads(desk.path.read_text())["cells"][1].keys() == {"cell_type", "id", "metadata", "source"}
    await desk.edit(desk.path, "[cell 2] markdown", "[cell 2] code")
    assert json.loads(desk.path.read_text())["cells"][1] == CELLS[1] | {"execution_count": None}


async def test_nothing_else_changes_it(desk):
    before = desk.tree()
    await desk.read(desk.path)
    for attempt, said in [
        (lambda: desk.edit(desk.path, '"nbformat": 4', '"nbformat": 4,,'), "only the cells"),
        (lambda: desk.edit(desk.path, "# %% [cell 1] markdown\n", ""), "must start with"),
        (lambda: desk.edit(desk.path, "show()", "show()\n# %% [cell 2] output\n3"), "outputs cannot"),
        (lambda: desk.edit(desk.path, SHOWN, "# %% [cell 2] code\nx\n# %% [cell 3] code\ny\n"), "unclear"),
        (lambda: desk.write(desk.path, "{}"), "lose its outputs"),
        (lambda: desk.patch("--- a/n.ipynb\n+++ b/n.ipynb\n@@ -0,0 +1 @@\n+x\n"), "notebook"),
        (lambda: desk.write("new.ipynb", '{"cells": ['), "valid JSON"),
    ]:
        with pytest.raises(ToolError, match=said):
            await attempt()
    action = await desk.propose("edit", path="n.ipynb", old_text="show()", new_text="hide()")
    with pytest.raises(ToolError, match="no valid notebook"):
        await desk.allow(action, (FileChange(str(desk.path), "", "{"),))
    assert desk.tree() == before


async def test_a_new_one_can_be_written_as_cells(tmp_path):
    await Desk(tmp_path).write("n.ipynb", "# %% [new cell] markdown\nTitle\n# %% [new cell] code\nx = 1\n")
    cells = json.loads((tmp_path / "n.ipynb").read_text())["cells"]
    assert [(cell["cell_type"], cell["source"]) for cell in cells] == [("markdown", ["Title"]), ("code", ["x = 1"])]


def test_odd_values_make_a_file_no_notebook_or_one_that_can_be_edited():
    rng, edited = random.Random(1), 0
    odd = [None, 5, "\ud800", ["\ud800"], {"\ud800": 1}, {"acp_agent_set_aside": 5}]
    for _ in range(300):
        cell = CELLS[1] | {rng.choice([*CELLS[1], "\ud800"]): rng.choice(odd)}
        if notebook := parse_notebook(PurePath("n.ipynb"), json.dumps(NOTEBOOK | {"cells": [cell]})):
            assert notebook.with_outputs().encode() and notebook.with_cells(notebook.cells, [])
            text = notebook.rewritten(notebook.sources().replace("] code", "] raw")).encode()
            assert json.loads(text)["cells"][0]["cell_type"] == "raw"
            edited += 1
    assert 0 < edited < 300
