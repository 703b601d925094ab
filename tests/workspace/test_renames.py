from acp_agent.loop.proposals import FileChange
from acp_agent.workspace.text.diffs import ShownChange, diff_with_renames, with_renames

TEXT = "".join(f"value_{n} = {n}\n" for n in range(20))
EDITED = TEXT.replace("value_10", "ten")


def test_the_most_similar_pair_is_one_change_and_the_rest_stay():
    changes = [FileChange("a", TEXT, None), FileChange("b", None, EDITED), FileChange("c", None, TEXT)]
    unrelated = [FileChange("x", "one\n", None), FileChange("y", None, "two\n"), FileChange("e", "", None)]
    assert with_renames(changes) == [ShownChange("b", None, EDITED), ShownChange("c", TEXT, TEXT, "a")]
    assert not any(each.source for each in with_renames([*unrelated, FileChange("f", None, "")]))


def test_the_diff_has_only_the_changed_lines_and_pure_renames_last():
    changes = [FileChange("p", "x\n", None), FileChange("q", None, "x\n")]
    diff = diff_with_renames([*changes, FileChange("a", TEXT, None), FileChange("b", None, EDITED)], str)
    assert diff.startswith("diff --git a/a b/b\nrename from a\nrename to b\n--- a/a\n+++ b/b\n@@ -8,7 +8,7 @@\n")
    assert diff.endswith("diff --git a/p b/q\nrename from p\nrename to q\n") and "value_0" not in diff
