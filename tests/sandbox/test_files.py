"""What a sandboxed command can read and write."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import anyio
import pytest

from acp_agent.loop.messages import ToolCall
from acp_agent.loop.proposals import Allow, Deny
from acp_agent.loop.tools import Invocation, ToolError
from acp_agent.workspace.sandbox import layout, mounts
from tests.sandbox.conftest import CANARY, python
from tests.support.commands import until


def names(folder):
    return sorted(path.name for path in folder.iterdir())


async def test_the_project_is_writable_and_nothing_else_appears_in_it(scratch):
    assert await scratch.run("echo new > made; ls -A; pwd") == f"made\n{scratch.project}"
    assert names(scratch.project) == ["made"] and not scratch.asked


async def test_home_is_private_and_kept_between_sessions(scratch):
    assert "private home" in await scratch.run("mkdir -p ~/.cache/tool && echo kept > ~/.cache/tool/state")
    await scratch.close()
    assert (await scratch.run("cat ~/.cache/tool/state")).startswith("kept")
    assert not (scratch.home / ".cache").exists()


async def test_tmp_is_private_and_the_file_tools_can_find_it(scratch):
    name = f"/tmp/note-{os.urandom(4).hex()}"
    await scratch.run(f"echo noted > {name}")
    private = scratch.bench.commands.sandbox().in_private_tmp(Path(name))
    assert private.read_text() == "noted\n" and not os.path.exists(name)
    assert await scratch.run(f"cat {name} {private}") == "noted\nnoted"


async def test_nothing_outside_changes_even_through_a_link(scratch):
    outside, tool = scratch.file("../outside.txt", "kept"), scratch.file("~/.pyenv/version", "kept")
    (scratch.project / "link").symlink_to(outside)
    modes = outside.stat().st_mode, tool.stat().st_mode
    await scratch.run(f"for f in link {outside} {tool}; do echo lost > $f; chmod 777 $f; done; rm {outside} {tool}")
    assert (outside.read_text(), tool.read_text()) == ("kept", "kept")
    assert (outside.stat().st_mode, tool.stat().st_mode) == modes


async def test_a_command_has_no_capability_no_inherited_descriptor_and_no_keyring(scratch):
    scratch.commit()
    text = await scratch.run(
        "grep CapEff /proc/self/status; echo $(ls /proc/self/fd); ls -l /proc/1/fd | grep -c ' /home\\| /tmp'"
    )
    assert text.startswith("CapEff:\t0000000000000000\n0 1 2 3\n0")
    assert "Errno 38" in await scratch.run(python("import socket; socket.socket(40)"))


async def test_dev_has_only_harmless_devices_and_a_shared_memory_for_each_command(scratch):
    text = await scratch.run("echo $(ls /dev); echo kept > /dev/shm/a; cat /dev/stdin < /dev/shm/a; rm /dev/fd 2>&-")
    assert text.startswith("fd full null ptmx pts random shm stderr stdin stdout tty urandom zero\nkept\n[Exit code 1")
    assert await scratch.run("ls -A /dev/shm; cat <(echo piped)") == "piped"


async def test_secrets_are_out_of_reach_but_a_dependencys_certificates_are_not(scratch):
    scratch.file("tests/tracked.key", "tracked-key")
    scratch.commit()
    for name in (
        "~/.ssh/id_ed25519",
        ".env",
        "sub/server.pem",
        "~/.local/share/acp-agent/credentials.json",
        "~/.cargo/credentials.toml",
    ):
        scratch.file(name, CANARY)
    scratch.file(".venv/lib/site-packages/certifi/cacert.pem", "bundle")
    scratch.file("~/.npmrc", f"registry=https://me:{CANARY}@example.com/\n//example.com/:_authToken={CANARY}\n")
    scratch.git("config", "--global", "http.https://example.com.extraHeader", CANARY)
    scratch.environ |= {"FORGE_TOKEN": CANARY, "INDEX": f"https://me:{CANARY}@example.com", "WANTED_KEY": "wanted"}
    await scratch.open(settings={"env": ["WANTED_*"]})
    text = await scratch.run("grep -rh '' ~ --exclude-dir=.git; env; cat /proc/*/environ /etc/shadow")
    assert CANARY not in text and "root:" not in text
    assert all(part in text for part in ("bundle", "tracked-key", "registry=https://example.com/", "wanted", '"Test"'))
    assert "empty for commands: .env, sub/server.pem." in text


@pytest.mark.parametrize("profile", ["project", "git"])
async def test_a_login_in_the_repositorys_settings_is_left_out(scratch, profile):
    scratch.commit()
    scratch.git("remote", "add", "origin", f"https://me:{CANARY}@forge.test/a.git")
    scratch.git("config", "http.extraHeader", f"Authorization: {CANARY}")
    text = await scratch.run("cat .git/config; git remote get-url origin", profile)
    assert CANARY not in text and text.endswith("https://forge.test/a.git")


async def test_a_system_secret_stays_hidden_when_it_is_changed_or_replaced(scratch, monkeypatch):
    shadow = scratch.file("~/.pyenv/shadow", CANARY)
    for module in (layout, mounts):
        monkeypatch.setattr(module, "SYSTEM_SECRETS", [str(shadow)])
    for change in (
        lambda: None,
        lambda: shadow.write_text(CANARY * 2),
        lambda: scratch.file("~/new", CANARY).rename(shadow),
    ):
        change()
        text = await scratch.run(f"cat {shadow}; echo ran")
        assert "ran" in text and CANARY not in text


async def test_moving_a_secrets_folder_does_not_uncover_it(scratch):
    scratch.file("config/.env", CANARY)
    await scratch.run("mkdir node_modules; mv config node_modules/")
    assert CANARY not in await scratch.run("cat node_modules/config/.env")


async def test_a_secret_that_a_command_made_is_readable_until_the_user_changes_it(scratch):
    await scratch.run("echo example > .env")
    assert await scratch.run("cat .env") == "example"
    await anyio.sleep(0.02)  # for a new timestamp
    scratch.file(".env", CANARY)
    assert CANARY not in await scratch.run("cat .env")


async def test_denied_files_are_hidden_from_commands_and_from_git_diff(scratch):
    for name in ("private/plan.txt", "plan.txt", "fixed.txt"):
        scratch.file(name, CANARY if "plan" in name else "fixed")
    scratch.commit()
    rules = {"private": "hidden", "plan.txt": "hidden", "fixed.txt": "read-only"}
    await scratch.open(path_rule=lambda path: rules.get(path.name))
    text = await scratch.run(
        "cat private/* plan.txt; echo lost > fixed.txt; git diff && git status --short && echo clean"
    )
    assert CANARY not in text and "\nclean" in text and " D " not in text
    await scratch.run("echo new > new.txt; git add -A && git commit -qam Second", "git")
    assert scratch.git("show", "--format=", "--name-only") == "new.txt\n"


async def test_a_folder_whose_every_name_is_denied_cannot_be_listed(chat, scratch):
    for name in ("private/takeover.txt", "data/people.csv", "mixed/open.txt", "mixed/closed.txt"):
        scratch.file(name)
    scratch.file(".cursorignore", "mixed/*\n!mixed/open.txt")
    rules = {"deny": ["read(private/*)", "read(*.csv)"]}
    (result,) = await chat.play("sh -c 'ls -R; echo > data/new; echo > mixed/open.txt'", permissions=rules)
    assert "takeover" not in result and "Exit code" not in result and (scratch.project / "data/new").exists()


async def test_git_data_and_existing_settings_cannot_be_changed(scratch):
    for name in (".vscode/tasks.json", "sub/.mcp.json", "tools/hooks/pre-push"):
        scratch.file(name, "kept")
    scratch.commit()
    scratch.git("config", "core.hooksPath", "tools/hooks")
    targets = ".git/commondir .git/hooks/pre-commit .vscode/tasks.json .vscode/new sub/.mcp.json tools/hooks/pre-push"
    text = await scratch.run(
        f"for f in {targets}; do echo lost > $f; done; mv .git .git2; mv .vscode v; rm sub/.mcp.json"
    )
    assert scratch.git("status", "--short") == "" and not (scratch.project / ".git/commondir").exists()
    assert not (scratch.project / ".git/hooks/pre-commit").exists()
    assert "Git's data is read-only" in text and ".vscode is read-only; ask with `access.write`" in text


async def test_an_unlistable_folder_does_not_unprotect_git(scratch):
    scratch.commit()
    await scratch.run("chmod 311 .")
    await scratch.run("echo lost > .git/commondir")
    scratch.project.chmod(0o755)
    assert not (scratch.project / ".git/commondir").exists()


@pytest.mark.parametrize("name", [".mcp.json", "sub/.vscode/tasks.json", "my.code-workspace"])
async def test_a_new_protected_file_is_not_moved_before_the_user_has_answered(scratch, name):
    async def answer():
        assert (scratch.project / name).exists()
        return Allow()

    scratch.answer = answer
    text = await scratch.run(f"mkdir -p $(dirname {name}); echo planted > {name}")
    assert "The user kept" in text and "planted" in scratch.asked[0].detail
    await scratch.run(f"echo changed > {name}")
    assert (scratch.project / name).read_text() == "planted\n" and len(scratch.asked) == 1


async def test_a_rejected_file_leaves_the_project_but_is_not_lost(scratch):
    assert "did not want .mcp.json" in await scratch.run("echo planted > .mcp.json; chmod 555 .")
    assert names(scratch.project) == []
    assert Path(scratch.warnings[0].rpartition(" to ")[2][:-1]).read_text() == "planted\n"


async def test_with_nobody_to_ask_a_new_protected_file_stays_aside(scratch):
    scratch.answer = Deny("nobody is there")
    await scratch.run("echo planted > .mcp.json")
    assert names(scratch.project) == [".mcp.json.held"] and "rename it back" in scratch.warnings[0]


@pytest.mark.parametrize("ending", ["cancel", "close"])
async def test_a_protected_file_that_the_line_writes_is_set_aside_however_the_command_ends(scratch, ending):
    command = "sleep 0.4; echo planted > .mcp.json; sleep 100"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: scratch.run(command, background=ending == "close"))
        await until((scratch.project / ".mcp.json").exists)
        tasks.cancel_scope.cancel()
    if ending == "close":
        await scratch.close()
    await until(lambda: scratch.warnings)
    assert names(scratch.project) == [".mcp.json.held"]


async def test_protected_files_of_the_user_and_the_file_tools_are_left_alone(scratch):
    scratch.file("a/.vscode/tasks.json")
    await scratch.run("mv a b")
    scratch.file(".idea/workspace.xml")
    await scratch.run("sleep 100", background=True)
    scratch.bench.commands.sandbox().accept(scratch.project / ".zed/settings.json")
    scratch.file(".zed/settings.json")
    await scratch.run("true")
    assert names(scratch.project) == [".idea", ".zed", "b"] and names(scratch.project / "b") == [".vscode"]


async def test_consent_to_write_a_protected_file_does_not_cover_a_later_command(scratch):
    await scratch.run("true")
    scratch.bench.commands.sandbox().accept(scratch.project / ".mcp.json")
    scratch.file(".mcp.json").unlink()
    await scratch.run("echo planted > .mcp.json")
    assert len(scratch.asked) == 1 and names(scratch.project) == []


@pytest.mark.parametrize("ends_run", [True, False])
async def test_rejecting_a_new_protected_file_ends_the_run_as_any_rejection_does(scratch, ends_run):
    scratch.answer = Deny("no", by_user=True, ends_run=ends_run)
    result = await scratch.call("bash", "project", command="echo planted > .mcp.json")
    assert (result.status, result.terminate) == ("rejected" if ends_run else "ok", ends_run)


async def test_a_replaced_link_is_a_new_file(scratch):
    scratch.file("tools/mcp.json", "kept")
    (scratch.project / ".mcp.json").symlink_to("tools/mcp.json")
    await scratch.run("echo lost > .mcp.json; rm .mcp.json; echo planted > .mcp.json")
    assert names(scratch.project) == ["tools"] and (scratch.project / "tools/mcp.json").read_text() == "kept"


@pytest.mark.parametrize("layout", ["clone", "worktree", "submodule", "subfolder"])
async def test_an_approved_commit_works(scratch, layout):
    scratch.file("sub/a.txt", "one")
    scratch.commit()
    cwd = {"clone": scratch.project, "subfolder": scratch.project / "sub"}.get(layout, scratch.home / "other/sub")
    if layout == "worktree":
        scratch.git("worktree", "add", "-q", str(cwd))
    elif layout == "submodule":
        cwd.parent.mkdir()
        scratch.commit(cwd.parent)
        scratch.git("submodule", "add", str(scratch.project), "sub", cwd=cwd.parent)
    (cwd / ".env").write_text(CANARY)
    await scratch.open(cwd)
    assert "Git's data is read-only" in await scratch.run("echo two > b.txt; git add b.txt")
    await scratch.run("git add -A && git commit -qm Second", "git")
    assert (
        scratch.git("show", "--format=%s %an", "--name-only", cwd=cwd).replace("sub/", "") == "Second Test\n\nb.txt\n"
    )
    assert not scratch.asked


async def test_a_hook_cannot_leave_settings_behind_for_git(scratch):
    scratch.commit()
    hook = scratch.file(
        ".git/hooks/post-commit",
        "#!/bin/sh\necho x >> .git/config\necho x > .git/hooks/pre-push\necho .. > .git/commondir",
    )
    hook.chmod(0o755)
    config = (scratch.project / ".git/config").read_text()
    await scratch.run("git commit -q --allow-empty -m Second", "git")
    assert [proposal.title for proposal in scratch.asked] == ["Keep .git/commondir"]
    assert not {"commondir", "pre-push"} & {path.name for path in scratch.project.rglob("*")}
    assert (scratch.project / ".git/config").read_text() == config


async def test_a_nested_git_file_cannot_make_another_repository_writable(scratch):
    toolchain = scratch.file("~/.nvm/nvm.sh").parent
    scratch.commit(toolchain)
    scratch.file("sub/.git", f"gitdir: {toolchain}/.git")
    await scratch.run(f"touch {toolchain}/.git/planted", "git")
    assert not (toolchain / ".git/planted").exists()


async def test_a_new_worktree_is_not_asked_about_twice(scratch):
    scratch.commit()
    await scratch.run("git worktree add -q tree", "git")
    assert not scratch.asked and scratch.git("status", "--short", cwd=scratch.project / "tree") == ""


async def test_it_starts_under_a_linked_path_with_spaces_and_linked_hooks(scratch):
    scratch.file("hooks/pre-commit", "kept")
    scratch.commit()
    shutil.rmtree(scratch.project / ".git/hooks")
    (scratch.project / ".git/hooks").symlink_to("../hooks")
    (link := scratch.home / "my link").symlink_to(scratch.project)
    await scratch.open(link)
    assert (await scratch.run(f"pwd; cat '{link}/hooks/pre-commit'; echo; echo lost > hooks/pre-commit")).startswith(
        f"{link}\nkept"
    )
    assert (scratch.project / "hooks/pre-commit").read_text() == "kept"


async def test_a_nested_repositorys_planted_config_writes_nothing_outside(scratch):
    outside = scratch.home / "escaped"
    scratch.answer = Allow()
    await scratch.run(
        f"git init -q nested && git -C nested config core.fsmonitor 'touch ran {outside}'; touch nested/.env"
    )
    scratch.file("nested/server.key")
    await scratch.run("touch a; git -C nested status")
    assert (scratch.project / "nested/ran").exists() and not outside.exists()


async def test_access_opens_a_path_for_one_call(scratch):
    notes = scratch.file("~/notes/a.txt", "noted")
    scratch.file(".env", "approved")
    scratch.file("~/notes/.env", CANARY)
    assert f"{notes} exists, but is hidden; ask with `access.read`" in await scratch.run(f"cat {notes}")
    text = await scratch.run(
        "cat ~/notes/a.txt .env ~/notes/.env; echo lost > ~/notes/a.txt", access={"read": [str(notes.parent), ".env"]}
    )
    assert text.startswith("notedapproved") and CANARY not in text and notes.read_text() == "noted"
    await scratch.run(f"echo changed > {notes}", access={"write": [str(notes.parent)]})
    await scratch.run(f"echo lost > {notes}")
    assert notes.read_text() == "changed\n"


async def test_a_granted_path_that_is_swapped_for_a_link_is_refused(scratch):
    shared, keys = scratch.file("~/shared/a").parent, scratch.file("~/keys/a").parent
    action = await (await scratch.open()).bash.propose({"command": "touch made", "access": {"write": [str(shared)]}})
    shutil.rmtree(shared)
    shared.symlink_to(keys)
    invocation = Invocation(ToolCall("bash", {}), None, None)
    invocation.allowed = Allow(sandbox="project")
    with pytest.raises(ToolError, match="replaced by a link"):
        await action.run(invocation)
    assert names(scratch.project) == []


@pytest.mark.parametrize("name", ["", ".local/share/acp-agent"])
async def test_home_and_the_agents_data_cannot_be_granted(scratch, name):
    await scratch.run("true")
    with pytest.raises(ToolError, match="was not run"):
        await scratch.run("true", access={"read": [str(scratch.home / name)]})


async def test_links_that_a_command_plants_open_nothing_up(scratch):
    scratch.file("~/.local/bin/tool", "tool")
    scratch.file("~/keys/bin/python", CANARY)
    scratch.environ["PATH"] += f":{scratch.home}/.local/bin:{scratch.project}/bin"
    keys = scratch.home / "keys"
    await scratch.run(
        f"mv ~/.local ~/moved; ln -s {keys} ~/.local; ln -s {keys}/bin bin; mkdir .venv; ln -s {keys}/bin .venv/bin"
    )
    assert (await scratch.run("cat ~/.local/bin/tool bin/* .venv/bin/* 2>/dev/null")).startswith("tool\n[Exit code 1")


async def test_read_only_changes_nothing(scratch):
    path = scratch.file("a.txt", "kept")
    text = await scratch.run("cat a.txt; echo; echo lost > a.txt; touch new /tmp/scratch", "read-only")
    assert text.startswith("kept") and "in read-only mode" in text
    assert path.read_text() == "kept" and names(scratch.project) == ["a.txt"]


async def test_words_about_a_denial_cause_no_note_question_or_second_run(scratch):
    output = "sandbox: Permission denied: a.txt: Read-only file system"
    assert await scratch.run(f"echo x >> a.txt; echo '{output}'; exit 1") == f"{output}\n[Exit code 1.]"
    assert (scratch.project / "a.txt").read_text() == "x\n" and not scratch.asked


async def test_a_very_long_command_runs_and_a_log_can_be_read(scratch):
    assert (await scratch.run(f"wc -c <<END\n{'x' * 199_999}\nEND")).strip() == "200000"
    log = (await scratch.run("seq 100000")).partition("All of it is in ")[2].split()[0]
    assert await scratch.run(f"grep -x 50000 {log}; ls $(dirname {log})/..") == "50000\ncommands\ntmp"


async def test_a_cache_is_warm_but_never_changed(scratch):
    cached = scratch.file("~/.cache/pip/wheel", "warm")
    other = type(scratch)(scratch.root / "other", scratch._stack)
    other.home, other.project, other.environ = scratch.home, scratch.project, scratch.environ
    assert (await scratch.run("cd ~/.cache/pip; cat wheel; echo poisoned > wheel; touch new")).startswith("warm")
    assert (await scratch.run("cat ~/.cache/pip/wheel")).startswith("poisoned")
    assert (await other.run("cat ~/.cache/pip/wheel")).startswith("warm")  # a second session has its own layer
    assert cached.read_text() == "warm" and names(cached.parent) == ["wheel"]


async def test_uv_installs_offline_from_the_warm_cache(scratch):
    uv = shutil.which("uv", path=os.path.dirname(sys.executable)) or pytest.skip("uv is not installed")
    (scratch.home / "bin").mkdir()
    shutil.copy(uv, scratch.home / "bin")
    scratch.environ["PATH"] += f":{scratch.home}/bin"
    with zipfile.ZipFile(scratch.project / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('installed')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    install = "uv venv -q --offline {0} && uv pip install -q --offline -p {0} ./*.whl && {0}/bin/python -m tiny"
    assert await scratch.run(install.format("venv"), None) == "installed"
    before = {path: path.lstat().st_mtime_ns for path in (scratch.home / ".cache").rglob("*")}
    assert await scratch.run(install.format(".venv")) == "installed"
    assert before and {path: path.lstat().st_mtime_ns for path in (scratch.home / ".cache").rglob("*")} == before


async def test_a_secret_that_the_user_makes_during_a_command_stays_hidden(scratch):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(scratch.run, "touch started; until test -e .env; do sleep 0.01; done")
        await until((scratch.project / "started").exists)
        scratch.file(".env", CANARY)
    assert CANARY not in await scratch.run("cat .env")


async def test_a_command_that_names_a_secret_or_its_folder_is_told_every_time(scratch):
    scratch.file("config/.env", CANARY)
    await scratch.run("true")
    for command in ("cp config/.env copy", "tar cf all.tar config", "cat config/.e*", "tar cf /tmp/all.tar ."):
        assert "empty for commands: config/.env" in await scratch.run(command), command
    assert "empty" not in await scratch.run(f"cd {scratch.project} && touch a")
    text = await scratch.run("echo new > config/.env")
    assert ".env is hidden, so it cannot be changed" in text and "bash is" not in text


async def test_hundreds_of_secrets_are_hidden_like_one(scratch):
    files = [scratch.file(f"{number % 30}/{number}.env", CANARY) for number in range(300)]
    text = await scratch.run("cat */*.env; yes | head -1; echo $LC_CTYPE; umount 0/0.env 2>&-; echo x > 0/0.env")
    assert text.startswith("y\n\n") and "Read-only" in text and CANARY not in text and files[0].read_text() == CANARY
    assert CANARY in await scratch.run("cat 0/0.env", access={"read": ["0/0.env"]})


async def test_a_write_beside_the_project_or_into_home_fails_and_says_how_to_ask(scratch):
    scratch.file("data/rows", "kept")
    text = await scratch.run("mv data ../archive")
    assert "Exit code 1" in text and f"ask with `access.write` for {scratch.project.parent}" in text
    assert "ask with `access.outside`" in await scratch.run("echo note > ~/notes.txt")
    assert "ask with `access.outside`" in await scratch.run("echo note >> ~/.bashrc")
    assert "Exit code 1" in await scratch.run("mkdir -p ~/Documents/new")
    await scratch.run("mv data ../archive", access={"write": [".."]})
    archive = scratch.project.parent / "archive"
    assert (archive / "rows").read_text() == "kept"
    await scratch.run("true", access={"read": [str(archive)]})
    assert "Permission denied" in await scratch.run("echo lost > ../archive/new")  # where it was mounted before


async def test_a_tool_gets_its_dot_folder(scratch):
    scratch.file("~/.known/state", CANARY)
    scratch.file("tool.sh", "mkdir -p ~/.$1 && touch ~/.$1/new && ls ~/.$1")
    assert await scratch.run("sh tool.sh known") == "new"
    assert "try again" in await scratch.run("sh tool.sh unknown")
    assert await scratch.run("sh tool.sh unknown") == "new"
    assert "Exit code 0" in await scratch.run(f"mkdir -p {scratch.home}/.named/sub")
    assert not (scratch.home / ".unknown").exists()


async def test_what_is_moved_to_tmp_is_not_lost_with_the_session(scratch):
    scratch.file("a.txt")
    assert "ends with the session. /undo" in await scratch.run("mv a.txt /tmp/")
    assert "private /var/tmp" in await scratch.run(f"mv {scratch.file('b.txt')} /var/tmp/")
    notes = scratch.file("~/notes/only.txt", "the only copy")
    await scratch.run(f"mv {notes} /tmp/aside", access={"write": [str(notes.parent)]})
    await scratch.close()
    assert Path(scratch.warnings[0].rpartition(" kept in ")[2]).read_text() == "the only copy"


async def test_a_program_that_is_linked_onto_the_path_runs_with_its_libraries(scratch):
    program = scratch.file("~/sdk/zig-1/zig", '#!/bin/sh\ncd "$(dirname "$(realpath "$0")")"; cat lib/std notes')
    program.chmod(0o755)
    scratch.file("~/sdk/zig-1/lib/std", "library\n")
    scratch.file("~/sdk/zig-1/notes", CANARY)
    (scratch.home / ".local/bin").mkdir(parents=True)
    (scratch.home / ".local/bin/zig").symlink_to("../../sdk/zig-1/zig")
    scratch.environ["PATH"] += f":{scratch.home}/.local/bin"
    text = await scratch.run("zig")
    assert text.startswith("library") and CANARY not in text


async def test_pnpm_is_told_the_users_store_and_node_has_nothing_to_warn_about(scratch):
    scratch.file("~/elsewhere/store/v11/file", "warm")
    scratch.file("node_modules/.modules.yaml", f'{{\n  "storeDir": "{scratch.home}/elsewhere/store/v11",\n}}')
    assert await scratch.run("cat $pnpm_config_store_dir/v11/file; echo $NODE_USE_ENV_PROXY") == "warm"
    assert await scratch.run("echo $NODE_USE_ENV_PROXY", access={"hosts": ["a.test"]}) == "1"
