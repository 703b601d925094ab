import random
import re
import shutil
import stat
import subprocess
from contextlib import suppress

import anyio
import pytest

from acp_agent.loop.tools import ToolError
from acp_agent.workspace.files import writer
from acp_agent.workspace.files.editor import EditorError
from acp_agent.workspace.text.diffs import unified_diff
from acp_agent.workspace.text.document import Document
from acp_agent.workspace.text.matching import Mismatch
from acp_agent.workspace.text.patches import PatchSyntaxError, apply_chunks, parse_patch
from tests.support.file_editors import Desk, VerbatimEditor

ENVELOPE = """*** Begin Patch
*** Update File: a.txt
@@
 one
-two
+2
*** Add File: new/deep/c.txt
+made
*** Delete File: gone.txt
*** Update File: run.sh
*** Move to: bin/run.sh
@@
-old
+new
*** End Patch
"""
GIT = """Here is the patch:
```diff
diff --git a/a.txt b/a.txt
index 1..2 100644
--- a/a.txt\t2024-01-01
+++ b/a.txt\t2024-01-02
@@ -1,9 +1,9 @@
 one
-two
+2
diff --git a/new/deep/c.txt b/new/deep/c.txt
new file mode 100644
--- /dev/null
+++ b/new/deep/c.txt
@@ -0,0 +1 @@
+made
--- a/gone.txt
+++ /dev/null
@@ -1 +0,0 @@
-gone
diff --git a/run.sh b/bin/run.sh
rename from run.sh
rename to bin/run.sh
--- a/run.sh
+++ b/bin/run.sh
@@ -1 +1 @@
-old
+new
```
"""
TWINS = "def f():\n    return 1\n\ndef g():\n    return 1\n"


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path, VerbatimEditor())
    desk.file("a.txt", "one\r\ntwo\r\n")
    desk.file("gone.txt", "gone\n")
    desk.file("run.sh", "old\n").chmod(0o750)
    return desk


def applied(text, body):
    (file,) = parse_patch(f"*** Begin Patch\n*** Update File: a\n{body}\n*** End Patch")
    return apply_chunks(Document(text), file.chunks).raw


@pytest.mark.parametrize("patch", [ENVELOPE, GIT], ids=["envelope", "git"])
async def test_one_approval_adds_updates_moves_and_deletes(desk, patch):
    action = await desk.propose("apply_patch", patch=patch)
    assert len(action.proposal.changes) == len(action.proposal.locations) == 5
    assert action.proposal.title == "Delete gone.txt; move run.sh to bin/run.sh; edit a.txt, new/deep/c.txt"
    await desk.allow(action)
    files = {name: data for name, data in desk.tree().items() if data}
    assert files == {"a.txt": b"one\r\n2\r\n", "new/deep/c.txt": b"made\n", "bin/run.sh": b"new\n"}
    assert stat.S_IMODE((desk.folder / "bin/run.sh").stat().st_mode) == 0o750


async def test_git_headers_alone_rename_and_change_modes(desk):
    patch = 'diff --git a/gone.txt "b/caf\\303\\251"\nrename from gone.txt\nrename to "caf\\303\\251"\n'
    assert (await desk.propose("apply_patch", patch=patch)).proposal.title == "Move gone.txt to café"
    await desk.patch(f"{patch}diff --git a/run.sh b/run.sh\nold mode 100755\nnew mode 100644\n")
    assert desk.tree()["café"] == b"gone\n" and stat.S_IMODE((desk.folder / "run.sh").stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("patch", "said"),
    [
        (ENVELOPE.replace("-old", "-odd"), "run.sh: Hunk 1 does not match.*\n1\told"),
        (ENVELOPE.replace("*** End Patch", ""), "cut short"),
        (ENVELOPE.replace("+made", "made"), "Line 8 "),
        (ENVELOPE.replace("new/deep/c.txt", "gone.txt"), "exists already"),
        (ENVELOPE.replace("bin/run.sh", "a.txt"), "exists already"),
        (ENVELOPE.replace("gone.txt", "absent"), "does not exist"),
        (ENVELOPE.replace("bin/run.sh", "new/deep/c.txt/below"), "No file was changed"),
        (GIT.replace("-two", "two"), "outside any hunk"),
        ("--- a/a.txt\n+++ /dev/null\n@@\n-one\n", "has more lines"),
        ("just words", "names no file"),
    ],
)
async def test_a_patch_with_any_fault_changes_nothing(desk, patch, said):
    before = desk.tree()
    with pytest.raises(ToolError, match=said):
        await desk.patch(patch)
    assert desk.tree() == before


@pytest.mark.parametrize("fault", ["refusal", "cancel", "cancel and silence"])
@pytest.mark.parametrize("at", range(3))
async def test_a_write_that_fails_or_is_cancelled_takes_the_others_back(desk, fault, at, monkeypatch):
    monkeypatch.setattr(writer, "GRACE_SECONDS", 0.05)
    before, write, calls = desk.tree(), desk.editor.write_text, iter(range(99))

    async def write_text(path, text, base=None):
        if next(calls) == at:
            if fault == "refusal":
                raise EditorError("no")
            scope.cancel()
            if "silence" in fault:
                await anyio.sleep_forever()
        await write(path, text)

    desk.editor.write_text = write_text
    with anyio.CancelScope() as scope, pytest.raises(ToolError, match="No file was changed"):
        await desk.patch(ENVELOPE)
    assert desk.tree() == before


async def test_a_move_whose_target_is_rejected_keeps_its_source(desk):
    action = await desk.propose("apply_patch", patch=ENVELOPE)
    result = await desk.allow(action, tuple(c for c in action.proposal.changes if "bin/" not in c.path))
    assert desk.tree()["run.sh"] == b"old\n" and "rejected" in result.text and "gone.txt" not in desk.tree()


@pytest.mark.parametrize(
    ("text", "body", "expected"),
    [
        (TWINS, "@@ def g():\n-    return 1\n+    return 2", TWINS[:-2] + "2\n"),
        (TWINS, "-    return 1\n+    return 2\n*** End of File", TWINS[:-2] + "2\n"),
        (TWINS, "@@ -6 +6 @@\n-    return 1\n+    return 2", TWINS[:-2] + "2\n"),
        ("a\nb\n", "@@ a\n+x", "a\nx\nb\n"),
        ("a\nb", "@@\n+x", "a\nb\nx"),
        ("a\n\nb\n", "@@\n a\n\n-b\n+c", "a\n\nc\n"),
        ("a\nb\n", "@@\n-b\n+B\n@@\n-a\n+A", "A\nB\n"),
        ("f:  \n\ta\n", "@@\n f:\n-    a\n+    b", "f:  \n\tb\n"),
    ],
)
def test_where_a_chunk_lands(text, body, expected):
    assert applied(text, body) == expected


@pytest.mark.parametrize(
    ("body", "said"),
    [("@@\n-    return 1\n+x", "several places"), ("@@\n-def g():\n+x\n@@\n-def g():\n+y", "same lines")],
)
def test_a_chunk_is_never_placed_by_guess(body, said):
    with pytest.raises(Mismatch, match=said):
        applied(TWINS, body)


def random_diff(rng, words):
    old = rng.choices(words, k=rng.randrange(30))
    new = list(old)
    for _ in range(rng.randrange(1, 4)):
        at = rng.randrange(len(new) + 1)
        new[at : at + rng.randrange(3)] = rng.choices(words, k=rng.randrange(3))
    old, new = ("\n".join(lines) + rng.choice(["", "\n", "\n"]) for lines in (old, [*new, "end"]))
    return old, new, unified_diff("a", old, new)


def test_any_diff_applies_even_of_lines_that_look_like_a_diff():
    rng = random.Random(6)
    for _ in range(1500):
        old, new, diff = random_diff(rng, ["x", "y", "", " ", "-- a", "++ b", "@@ -1 +1 @@", "\\ c", "*** End Patch"])
        first, second = parse_patch(diff + "--- a/b\n+++ b/b\n@@ -1 +1 @@\n-1\n+2\n")
        assert (apply_chunks(Document(old), first.chunks).raw, second.target) == (new, "b"), diff


def test_wrong_counts_do_not_matter():
    rng = random.Random(7)
    for _ in range(500):
        old, new, diff = random_diff(rng, [f"w{n}" for n in range(5000)])
        diff = re.sub(r",[1-9]\d*(?= )", lambda _: f",{rng.randrange(1, 12)}", diff)
        first, _ = parse_patch(diff + "--- a/b\n+++ b/b\n@@ -1 +1 @@\n-1\n+2\n")
        assert apply_chunks(Document(old), first.chunks).raw == new, diff


def test_a_mangled_patch_fails_only_in_the_expected_ways():
    rng, pool = random.Random(8), [*ENVELOPE.split("\n"), *GIT.split("\n"), '--- "\\', "\\ x", "@@ -0 +0 @@"]
    for _ in range(3000):
        lines = rng.choice([ENVELOPE, GIT]).split("\n")
        for _ in range(rng.randrange(1, 5)):
            at = rng.randrange(len(lines))
            lines[at : at + rng.randrange(3)] = [rng.choice(pool)[: rng.choice([3, 16, 99])]]
        with suppress(PatchSyntaxError, Mismatch):
            for file in parse_patch("\n".join(lines)):
                assert file.source or file.target
                apply_chunks(Document("one\ntwo\nold"), file.chunks)


async def test_a_title_names_deletions_first_and_in_full(tmp_path):
    desk = Desk(tmp_path)
    names = [desk.file(f"old-file-{n:02}", f"{n}\n").name for n in range(40)]

    async def proposal(*sections):
        return (await desk.propose("apply_patch", patch=f"*** Begin Patch\n{''.join(sections)}*** End Patch")).proposal

    added = [f"*** Add File: {name}\n+x\n" for name in "abcd"]
    deleted = [f"*** Delete File: {name}\n" for name in names]
    moved = f"*** Update File: {names[9]}\n*** Move to: new\n"
    title = f"Delete {', '.join(names[:4])}; move {names[9]} to new; create a, b, c and 1 more"
    assert (await proposal(*added, moved, *deleted[:4])).title == title
    many = await proposal(added[0], *deleted)
    assert many.title == "Delete 40 files; create a" and all(name in many.detail for name in names)
    assert len((await proposal(f"*** Add File: {'long/' * 300}x\n+x\n")).title) < 130


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize(
    "command", ["format-patch -3 --stdout", "format-patch -3 -p --stdout --signature=Me", "log -3 -p --reverse"]
)
async def test_what_git_prints_for_commits_applies(tmp_path, command):
    def git(*words):
        who = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        return subprocess.check_output(["git", *who, *words], cwd=tmp_path, text=True)

    def commit():
        git("add", "-A")
        git("commit", "-qm", "Subject\n\n- a list\n+ more\n@@ odd\n*** Update File: x")

    desk = Desk(tmp_path)
    git("init", "-q")
    path = desk.file("a.md", "one\n- \ntwo\n- \n")
    commit()
    for text in ("ONE\n- \ntwo\n", "ONE\ntwo"):
        path.write_text(text)
        commit()
    path.rename(tmp_path / "b.md")
    commit()
    patch = git(*command.split())
    git("reset", "-q", "--hard", "HEAD~3")
    assert "Moved a.md to b.md (+2 -4)" in (await desk.patch(patch)).text
    assert (tmp_path / "b.md").read_text() == "ONE\ntwo" and not path.exists()


def test_a_damaged_patch_applies_or_is_refused_with_a_reason():
    rng, outcomes = random.Random(2), set()
    known = f"{ENVELOPE}\n{GIT}\nSubject: [PATCH]\n-- \n2.4\n\\ No newline".split("\n")
    for _ in range(500):
        lines = rng.choice([ENVELOPE, GIT]).split("\n")
        for at in rng.sample(range(len(lines)), 3):
            lines[at] = rng.choice(known)[: rng.choice([3, 99])]
        try:
            for file in parse_patch("\n".join(lines)):
                outcomes.add(type(apply_chunks(Document("a\r\n b\n"), file.chunks)))
        except (PatchSyntaxError, Mismatch) as error:
            outcomes.add(type(error))
    assert outcomes == {Document, PatchSyntaxError, Mismatch}
