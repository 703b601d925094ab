"""Lines that pass on the text of a denied file without naming it."""

import pytest

from tests.permissions.project import bash

DENY = ["read(docs/guide.md)"]
MAY_REACH_IT = [
    'sh -c "$CMD"', "CMD='cat docs/guide.md'; eval $CMD", "CMD='cat docs/guide.md'; $CMD", 'grep -r text "$PWD"',
    "cp -r . ../o/copy", "cp -a docs ../o/copy", "cp -rt ../o docs", "rsync -a ./ ../o/copy/", "zip -r ../o/all.zip *",
    "tar czf ../o/all.tgz .", "tar -cf - . | tar -xOf -", "tar --create -f ../o/all.tar -C docs .", "ag text",
    "find . -type f -exec cat {} +", r"find . -name '*.md' -exec grep -n text {} \;", "find -exec head -n 3 {} +",
    "find . ! -name '*.py' -exec cat {} +", "find . -name src -prune -o -type f -exec cat {} +",
    r"find . \( -name '*.py' -o -name '*.md' \) -exec sed 1q {} +", "find . -iname '*.MD' -exec xxd {} +",
    """find . -name '*.md' -exec sh -c 'cat "$1"' _ {} ';'""", "find . -name '*.md' | sort | xargs cat",
    """find . -name '*.md' | while read f; do cat "$f"; done""", """for f in */*.md; do awk 1 "$f"; done""",
    "for f in $(git ls-files); do head -5 $f; done", "rg --files | xargs -n 1 cat", "fd -e md -x cat",
    "cd docs && ls | xargs -I {} cp {} ../o",
]  # fmt: skip
STAY_CLEAR = [
    "cp -r src ../o/copy", "cp a.txt .", "cp -r src docs", "tar czf ../o/src.tgz src", "tar xzf a.tgz -C .",
    "find . -name '*.py' -exec grep -n text {} +", "find src -type f -exec cat {} +", "find . -exec touch {} +",
    "find . -name '*.py' | sort | xargs cat", "find . | sort | head", "ls; LOG=a.txt; tail $LOG", "$PYTHON -m pytest",
    "ls | awk '{print $1}'", 'ls | grep "$NAME"', "ls | head -n $COUNT", 'bash run.sh "$X"', 'eval "$(pyenv init -)"',
    """for f in src/*.py; do awk 1 "$f"; done""", "git ls-files '*.py' | sort | xargs cat", "ag text src",
    'git log | head; tail "$TMPDIR/out"', "ls | head; cat $HOME/notes", "find . | sort | xargs sed -i s/a/b/",
    "find . -path ./node_modules -prune -o -name '*.py' -print | xargs wc -l", "tar czf ../o/src.tgz -C src .",
    "grep -r --include='*.py' text . && make", "rg text -g '*.py'; make",
]  # fmt: skip


@pytest.mark.parametrize("command", MAY_REACH_IT)
def test_it_asks_unless_the_sandbox_hides_the_file_or_no_rule_covers_one(shared_project, command):
    assert "docs/guide.md" in shared_project.judge(bash(command), "full-access", deny=DENY).why
    assert shared_project.verdict(bash(command), allow=["bash"], deny=DENY) == "ask"
    assert shared_project.verdict(bash(command), "auto", has_sandbox=True, deny=DENY) == "allow"
    assert shared_project.verdict(bash(command), "full-access", deny=["read(absent.md)"]) == "allow"


@pytest.mark.parametrize("command", STAY_CLEAR)
def test_a_line_that_stays_clear_of_the_file_runs(shared_project, command):
    assert shared_project.verdict(bash(command), "full-access", deny=DENY) == "allow"


def test_a_line_in_a_variable_cannot_be_checked_against_rules_for_commands(shared_project):
    assert shared_project.verdict(bash("CMD='rm a.txt'; sh -c \"$CMD\""), "full-access", deny=["bash(rm)"]) == "ask"
