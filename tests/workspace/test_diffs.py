import random
import shutil
import subprocess

import pytest

from acp_agent.workspace.text import diffs
from acp_agent.workspace.text.diffs import apply_hunks, hunks, line_counts, short_diff, unified_diff

NUMBERED = "".join(f"line {n}\n" for n in range(30))


def random_pair(rng):
    words = [f"w{n}\n" for n in range(rng.choice([2, 5, 200]))] + ["\n", "a\x0cb\n"]
    old = rng.choices(words, k=rng.randrange(40))
    new = list(old)
    for _ in range(rng.randrange(6)):
        at = rng.randrange(len(new) + 1)
        new[at : at + rng.randrange(3)] = rng.choices(words, k=rng.randrange(3))
    return "".join(old) + rng.choice(["", "end"]), "".join(new) + rng.choice(["", "end"])


def test_all_hunks_give_the_new_text_and_none_the_old():
    rng = random.Random(1)
    for _ in range(1500):
        old, new = random_pair(rng)
        assert apply_hunks(old, hunks(old, new)) == new
        assert apply_hunks(old, []) == old


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_applies_our_diffs(tmp_path):
    rng = random.Random(2)
    pairs = {f"{n}.txt": random_pair(rng) for n in range(100)}
    for name, (old, _) in pairs.items():
        (tmp_path / name).write_bytes(old.encode())
    diff = "".join(unified_diff(name, old, new) for name, (old, new) in pairs.items())
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=diff.encode(), cwd=tmp_path, check=True)
    assert all((tmp_path / name).read_bytes() == new.encode() for name, (_, new) in pairs.items())


def test_near_changes_share_a_hunk_and_far_ones_can_be_taken_apart():
    new = NUMBERED.replace("line 3\n", "three\n").replace("line 5\n", "five\n").replace("line 25\n", "")
    _, far = hunks(NUMBERED, new)
    assert apply_hunks(NUMBERED, [far]) == NUMBERED.replace("line 25\n", "")


def test_a_missing_file_is_not_an_empty_one():
    assert unified_diff("a", None, "x\n") == "--- /dev/null\n+++ b/a\n@@ -0,0 +1 @@\n+x\n"
    assert unified_diff("a", "", None) == "--- a/a\n+++ /dev/null\n"
    assert unified_diff("a", "x", "x") == ""
    assert line_counts("x\ny\n", None) == (0, 2)


def test_large_repetitive_files_get_small_diffs():
    old = "a\nb\n" * 30_000
    assert line_counts(old, old[2:50_000] + "b\n" + old[50_000:-2]) == (1, 2)
    assert line_counts(old, old.replace("b", "c\nc")) == (60_000, 30_000)


def test_past_the_budget_the_diff_is_still_right(monkeypatch):
    monkeypatch.setattr(diffs, "MAX_LINES_TIMES_EDITS", 10**6)
    rng = random.Random(3)
    old, new = ("".join(rng.choices(["a\n", "b\n", "c\n"], k=20_000)) for _ in range(2))
    assert apply_hunks(old, hunks(old, new)) == new


def test_a_short_diff_says_what_it_leaves_out():
    diff = short_diff("a", "", "x" * 5000 + "\n" + NUMBERED, max_lines=10)
    assert len(diff) < 500 and diff.endswith("24 more lines of diff")


def test_a_large_text_keeps_its_common_lines(monkeypatch):
    monkeypatch.setattr(diffs, "MAX_LINE_PAIRS", 16)
    rng = random.Random(4)
    for old, new in (random_pair(rng) for _ in range(300)):
        assert apply_hunks(old, hunks(old, new)) == new
    spaced = NUMBERED.replace("\n", "\n\n")
    assert line_counts(spaced, spaced.replace("\n\n", "\n", 12)) == (0, 12)
