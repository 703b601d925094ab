import os
import random
import shutil
import subprocess
import sys

import anyio
import psutil
import pytest

from acp_agent.loop.tools import ToolError
from tests.support.commands import ended, until, workbench
from tests.support.scripted import use

RG = shutil.which("rg")
needs_rg = pytest.mark.skipif(not RG, reason="ripgrep is not installed")


def with_engine(engine, folder, **options):
    path = os.path.dirname(RG) if engine == "rg" else ""
    return workbench(folder, environ={"HOME": str(folder), "PATH": f"/not-bare:{path}"}, **options)


@pytest.fixture(autouse=True)
def no_system_folders(monkeypatch):
    """So that PATH alone decides whether there is a ripgrep."""
    monkeypatch.setattr(os, "defpath", "")


@pytest.fixture(params=[pytest.param("rg", marks=needs_rg), "fallback"])
def engine(request):
    return request.param


@pytest.fixture
async def bench(engine, tmp_path):
    async with with_engine(engine, tmp_path, hidden=lambda path: "private" in path.parts[-2:]) as bench:
        yield bench


def plant(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def children_with(word):
    commands = {child.pid: child.as_dict(["cmdline"])["cmdline"] or [] for child in psutil.Process().children()}
    return [pid for pid, command in commands.items() if word in " ".join(command)]


async def lines(tool, **arguments):
    return (await use(tool, **arguments)).text.split("\n")


async def hits(tool, **arguments):
    """The rows of `grep`, each with the name of its file in front."""
    groups = [group.split("\n") for group in (await use(tool, **arguments)).text.split("\n\n")]
    return [f"{name}:{row}" for name, *rows in groups for row in rows]


async def test_what_is_left_out(bench, tmp_path):
    names = ["a.py", ".github/ci.yml", ".env.example", ".env", "k.pem", "build/b.py", "sub/c.log", "private/p.py"]
    plant(tmp_path, dict.fromkeys(names, "hit\n") | {".gitignore": "build/\n*.log\n", "blob": b"\0hit"})
    (tmp_path / "link").symlink_to(".env")
    assert await hits(bench.grep, pattern="hit") == [".env.example:1:hit", ".github/ci.yml:1:hit", "a.py:1:hit"]
    assert await lines(bench.grep, pattern="hit", glob="*.{py,log}", files_only=True) == ["a.py"]
    assert await lines(bench.find_files, pattern="*.py") == ["a.py"]
    assert await hits(bench.grep, pattern="hit", path="build") == ["build/b.py:1:hit"]
    listed = await lines(bench.list_dir)
    assert listed[:-1] == [".github/", "sub/", ".env.example", ".gitignore", "a.py", "blob", "link"]
    assert listed[-1].startswith("[4 left out")
    for path in (".env", "link", "private/p.py"):
        with pytest.raises(ToolError, match="Searches skip"):
            await use(bench.grep, pattern="hit", path=path)


@pytest.mark.parametrize("place", [".config/git/ignore", "named"])
async def test_the_global_ignore_file_is_honoured(bench, tmp_path, place, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    plant(tmp_path, {place: "*.tmp\n", "repo/.git/HEAD": "", "repo/a.py": "hit", "repo/b.tmp": "hit"})
    if place == "named":
        plant(tmp_path, {".gitconfig": f"[core]\n\texcludesFile = {tmp_path / place}\n"})
    assert await hits(bench.grep, pattern="hit", path="repo") == ["repo/a.py:1:hit"]
    assert (await lines(bench.list_dir, path="repo"))[:-1] == ["a.py"]


@pytest.mark.parametrize("marker", [".git/HEAD", "no-repository"])
async def test_rules_from_above_apply_unless_they_ignore_the_folder_itself(bench, tmp_path, marker):
    names = [marker, "src/a.py", "src/gen/b.py", "src/c.py", "src/dist/d.js", "deps/x/dist/e.js"]
    plant(tmp_path, dict.fromkeys(names, "") | {".gitignore": "/src/gen\nsrc/c.py\ndist/\ndeps/\n{unclosed\n"})
    assert await lines(bench.find_files, path="src") == ["src/a.py"]
    assert await lines(bench.find_files, path="deps/x") == ["deps/x/dist/e.js"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode in names")
async def test_names_that_are_not_utf_8_are_found(bench, tmp_path):
    plant(tmp_path, {"caf\udce9": "hit", "d\udce9/a": "hit", "z": "hit"})
    assert len(await hits(bench.grep, pattern="hit")) == len(await lines(bench.list_dir)) == 3


@pytest.mark.parametrize("pipe", [".gitignore", "sub/.gitignore", "sub/deep/.gitignore", ".git/info/exclude"])
async def test_an_ignore_file_that_is_a_pipe_does_not_block_the_agent(tmp_path, pipe):
    plant(tmp_path, {"sub/deep/a.py": "", ".git/info/other": ""})
    os.mkfifo(tmp_path / pipe)
    async with with_engine("fallback", tmp_path) as bench:
        assert "sub/" in await lines(bench.list_dir)
        with pytest.raises(ToolError, match="does not exist"):
            await use(bench.list_dir, path="gone")
        with pytest.raises(ToolError, match="is not a regular file"):
            await use(bench.find_files)


async def test_a_listing_starts_no_process(tmp_path, monkeypatch):
    plant(tmp_path, {".gitignore": "*.log\n", "sub/a.py": "", "sub/b.log": ""})
    async with workbench(tmp_path) as bench:
        monkeypatch.delattr(subprocess, "Popen")
        assert (await lines(bench.list_dir, path="sub"))[:-1] == ["a.py"]


async def test_rules_above_the_repository_have_no_say(bench, tmp_path):
    plant(tmp_path, {".gitignore": "*.py\n", "repo/.git/info/exclude": "b.*\n", "repo/a.py": "", "repo/b.py": ""})
    assert await lines(bench.find_files, path="repo") == ["repo/a.py"]


async def test_a_worktree_honours_the_exclude_file_of_its_repository(bench, tmp_path):
    git = {"main/.git/info/exclude": "b.*\n", "main/.git/worktrees/tree/commondir": "../..\n"}
    pointer = f"gitdir: {tmp_path}/main/.git/worktrees/tree\n"
    plant(tmp_path, git | {"tree/.git": pointer, "tree/a.py": "", "tree/b.py": ""})
    assert await lines(bench.find_files, path="tree") == ["tree/a.py"]
    assert (await lines(bench.list_dir, path="tree"))[:-1] == ["a.py"]


async def test_encodings_context_and_odd_names(bench, tmp_path):
    plant(tmp_path, {"-a:1 b": b"x\r\nHit\r\ny\r\nz\r\n", "l": b"\xe9 hit", "u": "hit\n".encode("utf-16")})
    found = await lines(bench.grep, pattern="hit$", ignore_case=True, context=1)
    assert found == ["-a:1 b", "1-x", "2:Hit", "3-y", "", "l", "1:é hit", "", "u", "1:hit"]
    assert await hits(bench.grep, pattern="-?z", path="-a:1 b") == ["-a:1 b:4:z"]


async def test_both_dialects_of_regular_expression(bench, engine, tmp_path):
    plant(tmp_path, {"a": "foo1\nfoobar\n"})
    assert await hits(bench.grep, pattern="foo(?!bar)") == ["a:1:foo1"]
    if engine == "rg":
        assert await hits(bench.grep, pattern="o[[:digit:]]") == ["a:1:foo1"]
    else:
        with pytest.raises(ToolError, match="nested set"):
            await use(bench.grep, pattern="o[[:digit:]]")
    with pytest.raises(ToolError, match=r"Not a valid regular expression.*backslash"):
        await use(bench.grep, pattern="foo(")


async def test_a_long_line_is_cut_around_the_match(bench, tmp_path):
    plant(tmp_path, {"bundle.js": "é" * 200_000 + "needle" + "x" * 200_000})
    [line] = await hits(bench.grep, pattern="needle")
    assert "éneedlex" in line and len(line) < 340


async def test_pages_fit_and_join_up(engine, tmp_path):
    plant(tmp_path, {f"{number:03}": "hit\nhit\n" for number in range(150)})
    found = []
    async with with_engine(engine, tmp_path, limit=1300) as bench:
        while "More follow" in (text := (await use(bench.grep, pattern="hit", offset=len(found))).text):
            found += (await hits(bench.grep, pattern="hit", offset=len(found)))[:-1]
            assert len(text) <= 1300 and f"offset={len(found)}" in text
        found += await hits(bench.grep, pattern="hit", offset=len(found))
    assert found == [f"{number:03}:{line}:hit" for number in range(150) for line in (1, 2)]


async def test_a_word_is_found_in_legacy_encodings(bench, tmp_path):
    russian = "Привет, мир! Это проверка поиска по файлам.\n"
    plant(tmp_path, {"a": "Crème\n", "b": "x\nCRÈME brûlée\n".encode("cp1252"), "c": russian.encode("cp1251")})
    assert await hits(bench.grep, pattern="crème", ignore_case=True) == ["a:1:Crème", "b:2:CRÈME brûlée"]
    assert await lines(bench.grep, pattern="проверка", files_only=True) == ["c"]
    assert await hits(bench.grep, pattern="brûlée", path="b") == ["b:2:CRÈME brûlée"]


async def test_only_files_that_match_are_named_whatever_their_encoding(bench, tmp_path):
    plant(tmp_path, {"a": "\ufeffé\né\n", "b": "x\né\n".encode("utf-16"), "c": "naïve\n".encode("cp1252")})
    assert await lines(bench.grep, pattern="^é", files_only=True, context=1) == ["a", "b"]
    assert await hits(bench.grep, pattern="^é", glob="a") == ["a:1:é", "a:2:é"]


async def test_names_alone_take_one_process_and_follow_unsaved_text(engine, tmp_path, monkeypatch):
    async def unsaved(is_wanted):
        return {path: text for path, text in texts.items() if is_wanted(path)}

    plant(tmp_path, {"a": "hit", "b": "hit", "c": "miss", "d": "hit".encode("utf-16")})
    async with with_engine(engine, tmp_path) as bench:
        texts, started, spawn = {}, [], bench.search.children.spawn
        monkeypatch.setattr(bench.search.children, "spawn", lambda *a, **k: started.append(a) or spawn(*a, **k))
        bench.search.unsaved = unsaved
        assert await lines(bench.grep, pattern="hit", files_only=True) == ["a", "b", "d"] and len(started) == 1
        texts = {tmp_path / "b": "miss", tmp_path / "c": "hit"}
        assert await lines(bench.grep, pattern="hit", files_only=True) == ["a", "c", "d"]
        assert "No matches" in (await use(bench.grep, pattern="miss", path="a", files_only=True)).text


async def test_literal_and_multi_line_search(bench, tmp_path):
    plant(tmp_path, {"a": "f(a[0]) \\n\r\nmid\r\nend\r\nfa0\r\n"})
    first = "a:1:f(a[0]) \\n"
    assert await hits(bench.grep, pattern="f(a[0]) \\n", literal=True) == [first]
    assert await hits(bench.grep, pattern="mid\nend", literal=True) == ["a:2:mid", "a:3:end"]
    assert await hits(bench.grep, pattern=r"^mid\nend$") == ["a:2:mid", "a:3:end"]
    assert await hits(bench.grep, pattern=r"^mi[^\n]") == ["a:2:mid"]
    assert await hits(bench.grep, pattern=r"f\(.*end", multiline=True) == [first, "a:2:mid", "a:3:end"]
    assert "No matches" in (await use(bench.grep, pattern=r"f\(.*end")).text


async def test_globs_find_brackets_and_look_alike_names(bench, tmp_path):
    names = ["app/[id]/[...rest]/page.tsx", "app/i/x.ts", "cafe\u0301\u202f1.png"]
    plant(tmp_path, dict.fromkeys(names, ""))
    assert await lines(bench.find_files, pattern="app/[id]/[...rest]/*.[jt]sx") == names[:1]
    assert await lines(bench.find_files, pattern="app/[id]/**") == names[:2]
    assert await lines(bench.find_files, pattern="café *.png") == names[2:]
    assert "No file" in (await use(bench.find_files, pattern="*.py", path="app/i/x.ts")).text
    with pytest.raises(ToolError, match=r"Similar: app$"):
        await use(bench.list_dir, path="apps")


async def test_globs(bench, tmp_path):
    plant(tmp_path, dict.fromkeys(["a.py", "src/b.py", "src/x/c.py"], ""))
    assert await lines(bench.find_files, pattern="./*.py") == ["a.py"]
    assert await lines(bench.find_files, pattern=f"{tmp_path}/src/*") == ["src/b.py"]
    assert await lines(bench.find_files, pattern=f"{tmp_path.as_uri()}/src/*") == ["src/b.py"]
    assert await lines(bench.find_files, pattern="src/**/*.py") == ["src/b.py", "src/x/c.py"]


async def test_paths_that_cannot_be_searched(tmp_path):
    plant(tmp_path, {"blob": b"\0", "text": "a"})
    os.mkfifo(tmp_path / "pipe")
    async with workbench(tmp_path) as bench:
        for path, advice in {"gone": "does not exist", "blob": "binary", "pipe": "a pipe", "\0": "NUL"}.items():
            with pytest.raises(ToolError, match=advice):
                await use(bench.grep, pattern="a", path=path)
        with pytest.raises(ToolError, match="Use `read`"):
            await use(bench.list_dir, path="text")
        proposal = (await bench.grep.propose({"pattern": "a", "path": ".."})).proposal
        assert (proposal.kind, proposal.locations[0].path) == ("search", str(tmp_path.parent))


async def test_a_pattern_that_never_ends_can_be_cancelled(tmp_path):
    plant(tmp_path, {"a": "a" * 80 + "b"})
    async with with_engine("fallback", tmp_path) as bench:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: use(bench.grep, pattern="(a+)+$"))
            pids = await until(lambda: children_with("(a+)+$"))
            tasks.cancel_scope.cancel()
        await ended(*pids)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_random_ignore_rules_leave_what_git_leaves(bench, tmp_path):
    rng = random.Random(4)
    rules = ["*.py", "a", "b/", "/a", "a/*", "a/**", "**/b", "a/**/x.py", "*", "*/", "[xy].*", "?.txt ", "# a", "/*.py"]
    files = {}
    for tree in range(12):
        for _ in range(12):
            folder = "/".join([f"t{tree}", *rng.choices("ab", k=rng.randrange(4))])
            files[f"{folder}/{rng.choice(['x.py', 'y.txt', 'z'])}"] = ""
            if rng.random() < 0.4:
                files[f"{folder}/.gitignore"] = "\n".join(rng.choice(["", "!"]) + rule for rule in rng.sample(rules, 3))
    plant(tmp_path, files)
    outside_a_repository = await lines(bench.find_files)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    kept = subprocess.check_output(["git", "ls-files", "-o", "--exclude-per-directory=.gitignore"], cwd=tmp_path)
    assert await lines(bench.find_files) == outside_a_repository == sorted(kept.decode().split())
