import json
import random
import sys

import pytest

from acp_agent.changes.review.review import ProjectReview
from acp_agent.changes.store import blob_id
from acp_agent.loop.tools import running_call
from tests.support.file_editors import VerbatimEditor

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The commands are sh")

CART = "TAX = 0.2\n\n\ndef subtotal(items):\n    return sum(items)\n\n\ndef total(items):\n    return subtotal(items)\n"
RAISED = CART.replace("0.2", "0.25")


class Desk:
    """A project whose editor shows the review."""

    def __init__(self, project):
        self.project, self.notes, self.editor = project, [], VerbatimEditor()
        self.open()

    def __getattr__(self, name):
        return getattr(self.project, name)

    def open(self, session="one"):
        history = self.project.open(session, editor=self.editor)
        self.review = ProjectReview(history, self.files, self.environ, self.notes.append)
        return self.review

    def commit(self):
        self.sh("git init -qb main; git add -A; git commit -qm x --allow-empty")

    async def listed(self):
        return {each.file.path.relative_to(self.dir).as_posix(): each for each in await self.review.pending()}

    async def hunks(self):
        return {
            name: [h.note or (each.base.shown(h.removed), each.now.shown(h.added)) for h in each.hunks]
            for name, each in (await self.listed()).items()
        }

    async def decide(self, decision, name, index, **more):
        return await self.review.decide(decision, [(await self.listed())[name].hunks[index].id], **more)

    async def reject_all(self):
        assert await self.review.decide("reject") == []
        assert await self.hunks() == {}


@pytest.fixture
def desk(project):
    return Desk(project)


@pytest.fixture
async def raised(desk):
    desk.put("cart.py", CART)
    await desk.edit("cart.py", "0.2", "0.25")
    return desk


TAX = {"cart.py": [("TAX = 0.2\n", "TAX = 0.25\n")]}


async def test_a_decision_about_a_folder_is_refused_with_the_reason(raised):
    (left,) = await raised.review.decide("reject", paths=[raised.dir])
    assert "folder" in left.reason and await raised.hunks() == TAX


async def test_a_hunk_knows_its_prompt_and_call(desk):
    desk.put("cart.py", CART)
    for number, (old, new) in enumerate([("0.2", "0.25"), ("sum(", "fsum(")]):
        desk.history.begin_prompt(f"prompt {number}")
        running_call.set(f"call {number}")
        await desk.edit("cart.py", old, new)
    newest = [hunk.edits[0] for hunk in (await desk.listed())["cart.py"].hunks]
    assert [(edit.prompt, edit.call) for edit in newest] == [("prompt 0", "call 0"), ("prompt 1", "call 1")]


async def test_equal_hunks_keep_their_ids_so_a_double_click_decides_one(desk):
    desk.put("a.txt", "old\n1\nold\n2\nold\n")
    await desk.run("sed s/old/new/ a.txt > b; mv b a.txt")
    first, *others = [hunk.id for hunk in (await desk.listed())["a.txt"].hunks]
    assert await desk.review.decide("reject", [first]) == []
    assert [each.hunk for each in await desk.review.decide("reject", [first])] == [first]
    assert [hunk.id for hunk in (await desk.listed())["a.txt"].hunks] == others
    assert desk.text("a.txt") == "old\n1\nnew\n2\nnew\n"


@pytest.mark.parametrize(
    ("typed", "left"),
    [
        ("# mine\n" + RAISED, "# mine\n" + CART),
        (RAISED.replace("0.25", "0.25  # from January"), CART.replace("0.2", "0.2  # from January")),
        (RAISED.replace("TAX", "VAT", 1), CART.replace("TAX", "VAT", 1)),
        (RAISED.replace("0.25", "0.07"), CART.replace("0.2", "0.07")),
    ],
)
async def test_reject_leaves_the_typing(raised, typed, left):
    raised.editor.buffers[raised.dir / "cart.py"] = typed
    await raised.reject_all()
    assert raised.editor.buffers.get(raised.dir / "cart.py", raised.text("cart.py")) == left


async def test_a_new_file_keeps_the_lines_that_the_user_added(desk):
    await desk.patch("*** Add File: new.py\n+one = 1\n+two = 2")
    desk.put("new.py", "one = 1\nmine = 0\ntwo = 2\n")
    assert await desk.hunks() == {"new.py": [("", "one = 1\n"), ("", "two = 2\n")]}
    await desk.decide("keep", "new.py", 0)
    await desk.reject_all()
    assert desk.text("new.py") == "one = 1\nmine = 0\n"


async def test_typing_that_cannot_be_told_apart_needs_force_and_is_set_aside(desk):
    await desk.patch("*** Add File: new.py\n+one = f(1)\n+two = 2")
    desk.put("new.py", typed := "one = f(1, mine)\ntwo = 2\n")
    [left] = await desk.review.decide("reject")
    assert left.mixed and desk.text("new.py") == typed and not desk.notes
    assert await desk.review.decide("reject", [left.hunk], force=True) == []
    assert not (desk.dir / "new.py").exists() and (await desk.kept())["new.py"] == [typed.encode()]


async def test_what_the_user_writes_after_a_reject_is_the_users(desk):
    desk.put("a.py", "top\nend\n")
    await desk.edit("a.py", "top\n", "top\ndef f():\n    return 1\n")
    written = desk.text("a.py")
    await desk.reject_all()
    desk.put("a.py", "top\ndef f():\n    return mine\nend\n")
    assert await desk.hunks() == {}
    desk.put("a.py", written)
    assert await desk.hunks() == {"a.py": [("", "def f():\n    return 1\n")]}


@pytest.mark.parametrize("by_commit", [False, True])
async def test_a_change_that_is_rejected_and_made_again_is_kept_once(desk, by_commit):
    desk.put("cart.py", CART)
    desk.put("old.py", "old\n")
    desk.commit()
    for decision in ("reject", "keep"):
        await desk.edit("cart.py", "0.2", "0.25")
        await desk.run("echo new > new.py; rm old.py")
        desk.commit() if by_commit and decision == "keep" else await desk.review.decide(decision)
        assert await desk.hunks() == {}


async def test_marks_come_back_after_a_stash_though_another_branch_had_the_text(desk):
    desk.put("cart.py", CART)
    desk.commit()
    desk.sh("git checkout -q --orphan other; printf 'TAX = 0.25\\n' > cart.py; printf 'import os\\nx\\n' > new.py")
    desk.sh("git add -A; git commit -qm other; git switch -q main")
    await desk.edit("cart.py", "0.2", "0.25")
    await desk.patch("*** Add File: new.py\n+import os\n+y")
    desk.put("new.py", "import os\nmine\ny\n")
    before = await desk.hunks()
    desk.sh("git stash -qu; git switch -q other")
    await desk.reject_all()
    assert desk.sh("git status --short") == ""
    desk.sh("git switch -q main; git stash pop -q")
    assert await desk.hunks() == before


@pytest.mark.parametrize("back", ["apply", "pop"])
async def test_the_deletion_of_an_uncommitted_line_goes_into_the_stash_and_comes_back(desk, back):
    desk.put("cart.py", CART)
    desk.commit()
    desk.put("cart.py", "mine = 1\n" + CART)
    await desk.run("sed '1d; s/sum/fsum/' cart.py > x; mv x cart.py")
    before = await desk.hunks()
    for script in ("git stash -q", "echo end >> cart.py; git commit -qam more"):
        desk.sh(script)
        assert await desk.hunks() == {}
    desk.sh(f"git reset -q --hard HEAD~; git stash {back} -q")
    assert await desk.hunks() == before


async def test_a_commit_keeps_only_what_it_holds_and_for_good(desk):
    desk.put("cart.py", CART)
    desk.commit()
    await desk.edit("cart.py", "0.2", "0.25")
    desk.sh("git add -A")
    await desk.edit("cart.py", "sum(", "fsum(")
    desk.sh("git commit -qm part")
    rest = {"cart.py": [("    return sum(items)\n", "    return fsum(items)\n")]}
    assert await desk.hunks() == rest
    desk.sh("git reset -q HEAD~")
    assert await desk.hunks() == rest


async def test_a_command_that_discards_uncommitted_work_is_pending(desk):
    desk.put("cart.py", CART)
    desk.commit()
    desk.put("cart.py", RAISED)
    await desk.run("git checkout cart.py")
    desk.commit()
    await desk.reject_all()
    assert desk.text("cart.py") == RAISED


async def test_what_a_command_commits_or_checks_out_is_not_pending(desk):
    desk.put("cart.py", CART)
    desk.commit()
    await desk.run("git switch -qc other; echo more >> cart.py; git commit -qam more")
    assert await desk.hunks() == {}
    await desk.run("git switch -q main")
    assert await desk.hunks() == {}


async def test_a_commit_is_seen_where_git_converts_line_endings(desk):
    desk.put("a.txt", "one\r\ntwo\r\n")
    desk.put(".gitattributes", "* text eol=crlf\n")
    desk.commit()
    await desk.edit("a.txt", "one\n", "")
    await desk.patch("*** Update File: a.txt\n@@\n two\n+...")
    desk.commit()
    assert await desk.hunks() == {}


@pytest.mark.parametrize(
    "later",
    ["rm cart.py", "mkdir lib; mv cart.py lib", "echo 'TAX = 1' > cart.py", "sed s/25/3/ cart.py > b; mv b cart.py"],
)
async def test_marks_come_back_when_a_later_change_is_undone(raised, later):
    raised.history.begin_prompt()
    await raised.run(later)
    assert await raised.hunks() != TAX
    await raised.undo()
    assert await raised.hunks() == TAX


@pytest.mark.parametrize(
    "script",
    [
        "rm a.py; mv b.py a.py",
        "mkdir -p pkg/sub; mv a.py pkg/sub; echo 'from pkg.sub.a import *' > a.py",
        "mv a.py c.py; mv b.py a.py; mv c.py b.py",
        "mv a.py c.py; echo more >> c.py; mv c.py d.py; rm d.py",
        "mv a.py empty/; chmod +x b.py; echo more >> b.py",
        "printf '\\0\\1' > a.py; : > blank; printf '\\0\\2' > image.bin; ln -s b.py link",
        "rm image.bin b.py; ln -s a.py b.py; : > a.py",
        "tr -d '\\r' < dos.txt > x; mv x dos.txt; printf 'caf\\350\\n' >> latin.txt",
        "iconv -f utf-8 -t utf-16 a.py > x; mv x a.py",
    ],
)
async def test_reject_all_gives_the_tree_from_before(desk, script):
    files = {"a.py": "a = 1\n", "b.py": "b = 2\n", "image.bin": b"\0\0", "latin.txt": b"caf\xe9\n"}
    for name, content in (files | {"dos.txt": b"\xef\xbb\xbfone\r\ntwo\nthree"}).items():
        desk.put(name, content)
    (desk.dir / "empty").mkdir()
    before = desk.tree()
    for line in script.split("; "):
        running_call.set(line)
        await desk.run(line)
    await desk.reject_all()
    assert desk.tree() == before


@pytest.mark.parametrize("listed_first", [True, False])
async def test_hunks_follow_a_file_that_the_user_renames(raised, listed_first):
    if listed_first:
        raised.put("cart.py", f"# mine\n{RAISED}")
        assert await raised.hunks() == TAX
    written = raised.text("cart.py")
    for script, name in (("mkdir a; mv cart.py a/b.py", "a/b.py"), ("mv a c", "c/b.py")):
        raised.sh(script)
        assert await raised.hunks() == {name: TAX["cart.py"]}
    await raised.reject_all()
    assert raised.text("c/b.py") == written.replace("0.25", "0.2") and not (raised.dir / "cart.py").exists()


async def test_a_list_during_a_move_onto_a_deleted_file_does_not_hide_the_deletion(desk):
    desk.put("a.py", "uncommitted\n")
    desk.put("b.py", CART)
    await desk.run("rm a.py")
    async with desk.running("mv b.py a.py"):
        desk.sh("mv b.py a.py")
        await desk.listed()
    await desk.reject_all()
    assert (desk.text("a.py"), desk.text("b.py")) == ("uncommitted\n", CART)


async def test_a_kept_hunk_does_not_come_back_with_the_files_old_name(raised):
    raised.sh("mv cart.py b.py")
    await raised.decide("keep", "b.py", 0)
    raised.sh("mv b.py cart.py")
    assert await raised.hunks() == {}


async def test_the_users_copy_of_a_deleted_file_is_the_users(raised):
    raised.sh("cp cart.py copy.py; rm cart.py")
    assert await raised.hunks() == {}


async def test_a_listing_during_the_agents_own_move_changes_nothing(raised):
    async with raised.running("mv cart.py b.py"):
        raised.sh("mv cart.py b.py")
        await raised.hunks()
    assert await raised.hunks() == {"b.py": ["Moved", *TAX["cart.py"]]}
    await raised.reject_all()
    assert raised.text("cart.py") == CART and not (raised.dir / "b.py").exists()


async def test_a_move_takes_the_hunks_along_and_the_typing_back(raised):
    await raised.patch("*** Update File: cart.py\n*** Move to: shop/cart.py\n@@\n-    return sum(items)\n+    return 0")
    raised.put("shop/cart.py", raised.text("shop/cart.py") + "# mine\n")
    second = ("    return sum(items)\n", "    return 0\n")
    assert await raised.hunks() == {"shop/cart.py": ["Moved", *TAX["cart.py"], second]}
    await raised.decide("keep", "shop/cart.py", 1)
    await raised.decide("reject", "shop/cart.py", 0)
    assert list(raised.tree()) == ["cart.py"] and raised.text("cart.py") == RAISED + "# mine\n"
    assert await raised.hunks() == {}


@pytest.mark.parametrize("first", ["mv cart.py shop.py", "rm cart.py"])
async def test_typing_in_a_file_that_took_a_name_does_not_cost_the_old_file(desk, first):
    desk.put("cart.py", CART)
    await desk.run(first)
    running_call.set("shim")
    await desk.patch("*** Add File: cart.py\n+from shop import *")
    desk.put("cart.py", "from shop import *\nmine = 1\n")
    await desk.reject_all()
    assert list(desk.tree()) == ["cart.py"] and desk.text("cart.py") == CART + "mine = 1\n"


async def test_a_moved_file_whose_name_the_user_took_is_not_deleted_unasked(desk):
    desk.put("cart.py", CART)
    await desk.run("mv cart.py shop.py")
    desk.put("cart.py", "mine = 1\n")
    [left] = await desk.review.decide("reject")
    assert left.mixed and desk.text("shop.py") == CART


async def test_a_new_file_whose_move_is_redone_is_rejected_unasked(desk):
    await desk.patch("*** Add File: new.py\n+one = 1")
    desk.history.begin_prompt()
    await desk.run("mv new.py moved.py")
    await desk.undo()
    assert list(await desk.hunks()) == ["new.py"]
    await desk.undoer.redo()
    await desk.reject_all()
    assert desk.tree() == {}


async def test_a_file_that_came_back_is_the_users_to_delete(desk):
    path = desk.put("cart.py", CART)
    await desk.run("rm cart.py")
    await desk.reject_all()
    await desk.edit("cart.py", "0.2", "0.25")
    path.unlink()
    assert await desk.hunks() == {}


async def test_a_file_from_elsewhere_is_pending_and_rejected_only_by_force(desk):
    desk.put("cart.py", CART)
    desk.sh("echo other > ../old; touch -t 202001010000 ../old")
    await desk.run("mv ../old cart.py")
    [left] = await desk.review.decide("reject")
    await desk.review.decide("reject", [left.hunk], force=True)
    assert desk.text("cart.py") == CART


@pytest.mark.parametrize("is_late", [False, True])
async def test_a_reported_save_during_a_command_is_no_hunk(raised, is_late):
    running_call.set("make")
    async with raised.running("make"):
        raised.put("made", "made\n")
        path = raised.put("cart.py", RAISED + "# mine\n")
        if not is_late:
            raised.history.user_saved(path, path.read_text())
    if is_late:
        raised.history.user_saved(path, path.read_text())
    await raised.history.coverage()  # waits for the recorder
    assert await raised.hunks() == TAX | {"made": [("", "made\n")]}


async def test_a_commit_keeps_a_mode_the_move_of_an_untracked_file_and_filtered_files(desk):
    desk.put("cart.py", CART)
    desk.put(".gitattributes", "*.bin filter=lfs\n*.up filter=up\n")
    desk.commit()
    pointer = "echo version https://git-lfs.github.com/spec/v1; echo oid sha256:" + blob_id(b"\0")
    desk.sh(f"git config filter.up.clean 'tr a-z A-Z'; git config filter.lfs.clean 'cat > /dev/null; {pointer}'")
    desk.put("untracked.py", "one = 1\n")
    await desk.run("chmod +x cart.py; mv untracked.py b.py; printf '\\0' > a.bin; echo text > a.up")
    assert len(await desk.hunks()) == 4
    desk.sh("touch -t 202001010000 a.up")  # git doubts a file that is as new as its index
    desk.commit()
    assert await desk.hunks() == {}


async def test_a_mode_is_a_hunk_of_its_own(raised):
    (raised.dir / "cart.py").chmod(0o644)
    await raised.run("chmod 755 cart.py")
    assert await raised.hunks() == {"cart.py": ["Mode changed from 644 to 755", *TAX["cart.py"]]}
    await raised.decide("reject", "cart.py", 0)
    assert raised.tree() == {"cart.py": (RAISED.encode(), 0o644)} and await raised.hunks() == TAX


async def test_formatting_on_the_agents_save_is_part_of_its_change(desk):
    desk.editor.encode = lambda path, text: text.replace("'", '"').encode()
    desk.put("a.py", before := "a = 'x'\n\nb = 1\n")
    await desk.edit("a.py", "1", "2")
    assert desk.text("a.py") == 'a = "x"\n\nb = 2\n'
    await desk.reject_all()
    assert desk.text("a.py") == before


async def test_keys_typed_during_the_agents_write_are_the_users(desk):
    async def write_text(path, text, base=None):
        path.write_text(text + "typed\n")
        return text

    desk.put("cart.py", CART)
    desk.editor.write_text = write_text
    await desk.edit("cart.py", "0.2", "0.25")
    assert await desk.hunks() == TAX and desk.text("cart.py") == RAISED + "typed\n"


async def test_unsaved_typing_after_a_command_is_no_conflict(desk):
    path = desk.put("cart.py", CART)
    await desk.run("sed s/0.2/0.25/ cart.py > x; cat x > cart.py; rm x")
    assert await desk.review.pending(texts={})
    desk.editor.buffers[path] = "# mine\n" + RAISED
    await desk.reject_all()
    assert desk.text("cart.py") == "# mine\n" + CART


async def test_a_newer_file_behind_a_stale_buffer_is_not_overwritten(raised):
    raised.editor.buffers[raised.put("cart.py", RAISED + "# newer\n")] = RAISED
    await raised.review.decide("reject")
    assert raised.text("cart.py") == CART + "# newer\n"


def notebook(*cells):
    cells = [{"cell_type": "code", "metadata": {}, "outputs": [{"text": out}], "source": [code]} for code, out in cells]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1) + "\n"


async def test_a_notebook_is_reviewed_by_cell_and_keeps_its_outputs(desk):
    desk.put("n.ipynb", notebook(("a = 1", "A"), ("b = 2", "B"), ("c = 3", "C"), ("d = 4", "D")))
    desk.put("next", notebook(("a = 10", ""), ("b = 20", ""), ("c = 3", "C")))
    await desk.run("cat next > n.ipynb")
    desk.put("n.ipynb", notebook(("a = 10", "ran"), ("b = 20", ""), ("c = 3", "ran too")))
    assert await desk.hunks() == {"n.ipynb": [("a = 1", "a = 10"), ("b = 2", "b = 20"), ("d = 4", "")]}
    await desk.decide("keep", "n.ipynb", 0)
    await desk.reject_all()
    assert desk.text("n.ipynb") == notebook(("a = 10", "ran"), ("b = 2", "B"), ("c = 3", "ran too"), ("d = 4", "D"))


async def test_equal_cells_each_keep_their_output_and_the_model_gets_the_rejected_one(desk):
    twins = [("x", "an hour's work")] * 2
    desk.put("n.ipynb", notebook(*twins, ("a = 1", ""), ("b = 2", "")))
    desk.put("next", notebook(twins[0], ("a = 1", ""), ("b = 20", "")))
    await desk.run("cat next > n.ipynb")
    await desk.decide("reject", "n.ipynb", 0)
    assert desk.text("n.ipynb") == notebook(*twins, ("a = 1", ""), ("b = 20", ""))
    assert "\n-x\n a = 1\n" in desk.notes[-1].text and "+b = 20" not in desk.notes[-1].text


async def test_cleared_outputs_can_be_rejected(desk):
    desk.put("n.ipynb", before := notebook(("a = 1", "an hour's work")))
    desk.put("next", notebook(("a = 1", "")))
    await desk.run("cat next > n.ipynb")
    assert await desk.hunks() == {"n.ipynb": ["Outputs or metadata changed"]}
    await desk.reject_all()
    assert desk.text("n.ipynb") == before


async def test_the_model_gets_the_hunk_and_the_reason_but_no_secret(raised):
    raised.put(".env", "KEY=hunter2\n")
    await raised.run("echo KEY=other > .env")
    await raised.review.decide("reject", comment="Not yet.")
    [note] = raised.notes
    assert "-TAX = 0.2\n+TAX = 0.25" in note.text and "Not yet." in note.text
    assert ".env" in note.text and "hunter2" not in note.text


async def test_pending_changes_outlast_the_checkpoints(raised):
    raised.prune(hours_later=24 * 60)
    raised.open("another")
    await raised.reject_all()
    assert raised.text("cart.py") == CART


async def test_a_change_that_has_been_gone_for_a_month_is_forgotten(raised):
    await raised.reject_all()
    raised.prune(hours_later=24 * 31)
    await raised.hunks()
    assert not list(raised.history.store.projects.glob("*/*.jsonl"))


class Game:
    """Plays the agent and the user. Every line is unique, so sets say whose text a file holds."""

    def __init__(self, desk, seed):
        self.desk, self.random, self.count = desk, random.Random(seed), 0
        for name in ("a.txt", "b.txt", "c.txt"):
            desk.put(name, "".join(self.line("first") for _ in range(12)))
        self.commit()

    def line(self, who):
        self.count += 1
        return f"{who}{self.count}\n"

    def shown(self):
        paths = self.desk.dir.rglob("*.txt")
        texts = {path: self.desk.editor.buffers.get(path, path.read_text()) for path in paths}
        return {path.relative_to(self.desk.dir).as_posix(): text.splitlines(True) for path, text in texts.items()}

    def save(self):
        while self.desk.editor.buffers:
            self.desk.put(*self.desk.editor.buffers.popitem())

    def commit(self):
        self.save()
        self.desk.commit()
        self.users = {name: set(lines) for name, lines in self.shown().items()}
        self.home = {name: name for name in self.users}  # where each file's user's text belongs

    def pick(self):
        name, lines = self.random.choice(sorted(self.shown().items()))
        return name, lines, self.random.randrange(len(lines))

    async def edit(self):
        name, lines, at = self.pick()
        old = lines[at : at + self.random.randint(1, 2)]
        new = [*old[: self.random.randint(0, 1)], *(self.line("agent") for _ in range(self.random.randint(0, 2)))]
        if new != old and (new or old != lines):
            await self.desk.edit(name, "".join(old), "".join(new))

    async def command(self):
        self.save()
        (name, _, at), kind, new = self.pick(), self.random.random(), f"dir{self.count}/{self.line('file').strip()}.txt"
        if kind < 0.5:
            await self.desk.run(f"sed '{at + 1}s/.*/{self.line('sed').strip()}/' {name} > x; cat x > {name}; rm x")
        elif kind < 0.75:
            await self.desk.run(f"mkdir -p $(dirname {new}); mv {name} {new}")
            self.home[new] = self.home[name] if self.home[name] in self.users else new
        elif kind < 0.9 or len(self.shown()) == 1:
            await self.desk.patch(f"*** Add File: {new}\n+{self.line('agent')}+{self.line('agent').strip()}")
            self.home[new] = new
        else:
            await self.desk.run(f"rm {name}")

    async def type(self):
        name, lines, at = self.pick()
        if self.home[name] in self.users:
            await self.desk.files.load(self.desk.dir / name)  # or the buffer might predate a command
            lines.insert(at + self.random.randint(0, 1), line := self.line("user"))
            self.desk.editor.buffers[self.desk.dir / name] = "".join(lines)
            self.users[self.home[name]].add(line)

    async def decide(self):
        for name, pending in list((await self.desk.listed()).items())[self.random.randrange(3) :][:1]:
            hunk, before = self.random.choice(pending.hunks), self.shown()
            if hunk.note or pending.status in ("created", "deleted"):
                return
            if self.random.random() < 0.5:
                assert await self.desk.review.decide("keep", [hunk.id]) == []
                self.users[self.home[name]] = self.users[self.home[name]] - set(hunk.removed) | set(hunk.added)
            else:
                assert await self.desk.review.decide("reject", [hunk.id]) == []
                before[name][hunk.start : hunk.start + len(hunk.added)] = hunk.removed
            assert self.shown() == before

    async def go_and_come_back(self):
        self.save()
        self.desk.history.begin_prompt()
        earlier = await self.desk.hunks()
        await self.edit()
        later = await self.desk.hunks()
        if later != earlier and self.random.random() < 0.5:
            await self.desk.undo()
            assert await self.desk.hunks() == earlier
            await self.desk.undoer.redo()
        else:
            self.desk.sh("git stash -qu")
            assert not [hunk for each in (await self.desk.listed()).values() for hunk in each.hunks if hunk.added]
            self.desk.sh("git stash pop -q || true")
        assert await self.desk.hunks() == later

    async def restart(self):
        self.desk.open(self.line("session"))

    async def keep_by_commit(self):
        self.commit()
        assert await self.desk.hunks() == {}


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 50])
@pytest.mark.slow
async def test_reject_all_gives_the_users_text_and_keep_changes_no_byte(desk, seed):
    game = Game(desk, seed)
    moves = {game.edit: 8, game.command: 5, game.type: 6, game.decide: 5, game.go_and_come_back: 2}
    moves |= {game.restart: 1, game.keep_by_commit: 0.5}
    for number, move in enumerate(game.random.choices(list(moves), list(moves.values()), k=25)):
        running_call.set(f"call {number}")
        await move()
        await desk.listed()  # as an editor does
    await desk.reject_all()
    assert {name: sorted(lines) for name, lines in game.shown().items()} == {
        name: sorted(lines) for name, lines in game.users.items()
    }
    for lines in game.shown().values():
        numbers = [int(line[5:]) for line in lines if line.startswith("first")]
        assert numbers == sorted(numbers)


@pytest.mark.parametrize("seed", [7, 20, 41, 46, 62])
async def test_hunks_among_repeated_lines_are_rejected_one_by_one(desk, seed):
    chance, words = random.Random(seed), ["\n", "\n", "}\n", "return x\n", "if a:\n", "b()\n", "c = 1\n"]
    lines = chance.choices(words, k=30)
    desk.put("a.txt", before := "".join(lines))
    for _ in range(3):
        for at in chance.sample(range(len(lines)), 2):
            lines[at : at + chance.randint(0, 2)] = chance.choices(words, k=chance.randint(0, 3))
        async with desk.running("format"):
            desk.put("a.txt", "".join(lines))
    for _ in range(30):
        if pending := (await desk.listed()).get("a.txt"):
            assert await desk.review.decide("reject", [chance.choice(pending.hunks).id]) == []
    assert desk.text("a.txt") == before
