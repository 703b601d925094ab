"""Secrets on their way through a whole session, with a scripted model."""

import json
import os
import re

import pytest

from acp_agent import AwaitingApproval
from acp_agent.workspace.process.shell import LocalShell
from tests.support.scripted import call
from tests.support.secrets import TOKEN, private_key

pytestmark = pytest.mark.anyio

LOGIN = "plain-words-4711"
KEY_LINE = private_key().split("\n")[4]
CONFIG = f'name = "app"\ntoken = "{TOKEN}"\nport = 1\n'


async def allow(request):
    return "allow"


def sent(project):
    requests = project.model.requests
    return repr([(it.system, [getattr(each, "result", each).content for each in it.messages]) for it in requests])


def stored(project):
    return b"".join(path.read_bytes() for path in project.home.rglob("*.db*") if path.is_file()).decode("latin-1")


def last_result(project):
    return [each.result for each in project.model.requests[-1].messages if hasattr(each, "result")][-1]


def with_marker(make):
    """A step that uses the marker that the model was last shown."""
    return lambda request: make(re.findall(r"\[masked:[\w:-]+\]", repr(request.messages))[-1])


async def test_no_way_in_brings_a_secret_to_the_model_or_the_store(project):
    os.environ["OPENAI_API_KEY"] = key = "model-key-of-" + "mine"
    project.file("AGENTS.md", f"Deploy with {TOKEN}.")
    project.file("deep/er/.env", f"DB_LOGIN={LOGIN}\n")
    path = project.file("env.sh", f"{CONFIG}use {key} {LOGIN}\n")
    steps = (
        call("read", path="env.sh"),
        call("grep", pattern="token|use"),
        call("bash", command="cat env.sh; grep -rh DB_ ."),
        call("edit", path="env.sh", old_text="port = 1", new_text="port = 2"),
        call("edit", path="env.sh", old_text='token = "other"', new_text=""),
        call("task", question="Look."),
        call("read", path="env.sh"),
    )
    mention = {"type": "resource", "resource": {"uri": path.as_uri(), "text": path.read_text()}}
    async with project.agent(*steps, mode="accept-edits") as agent:
        await agent._opened().prompt([{"type": "text", "text": "Go."}, mention])
    assert "port = 2" in stored(project)
    for secret in (TOKEN, key, LOGIN):
        assert secret not in sent(project) + stored(project)
        assert secret in path.read_text()
    assert TOKEN in repr(project.events)  # the editor's diff


@pytest.mark.parametrize(
    "step",
    [
        call("read", path="a.py", offset=4, limit=3),
        call("read", path="a.py", offset=15),
        call("grep", pattern="needle"),
        call("grep", pattern=KEY_LINE[:8]),
        call("bash", command="sed -n 4,6p a.py"),
        call("bash", command="sed -n 15p a.py | cut -c 1900-2000"),
        call("bash", command="sed -n 15p a.py | cut -c 2001-"),
    ],
)
async def test_a_page_or_a_cut_line_holds_no_part_of_a_secret(project, step):
    project.file("a.py", f"{private_key()}\n{'.' * 1980} {TOKEN}\nneedle{'.' * 270} {TOKEN} {'.' * 300}\n")
    async with project.agent(step) as agent:
        await agent.run("Go.")
    assert "[masked:" in last_result(project).text
    assert not [part for part in (KEY_LINE, TOKEN[:12], TOKEN[-12:]) if part in sent(project)]


@pytest.mark.parametrize(
    "make",
    [
        lambda marker: call("edit", path="a.toml", old_text=f'token = "{marker}"', new_text=f'key = "{marker}"'),
        lambda marker: call("write", path="a.toml", content=f'name = "app"\nkey = "{marker}"\nport = 1\n'),
        lambda marker: call(
            "apply_patch", patch=f'--- a/a.toml\n+++ b/a.toml\n@@\n-token = "{marker}"\n+key = "{marker}"\n'
        ),
    ],
    ids=["edit", "write", "apply_patch"],
)
async def test_editing_around_a_marker_keeps_the_secret_also_after_a_reload(project, make):
    (path := project.folder / "a.toml").write_bytes(CONFIG.replace("\n", "\r\n").encode())
    async with project.agent(call("read", path="a.toml"), with_marker(make), mode="accept-edits") as agent:
        session_id = agent.session_id
        await agent.run("Go.")
    assert path.read_bytes() == CONFIG.replace("token", "key").replace("\n", "\r\n").encode()
    again = with_marker(lambda marker: call("write", path="a.toml", content=f'key = "{marker}"\n'))
    async with project.agent(again, session_id=session_id, mode="accept-edits") as agent:
        await agent.run("Go on.")
        assert last_result(project).status == "ok", last_result(project).text
        assert path.read_bytes() == f'key = "{TOKEN}"\r\n'.encode()
        assert "outside-changes" not in sent(project)
        await agent.run("/undo")
    assert TOKEN in path.read_text()


@pytest.mark.parametrize(
    "make",
    [
        lambda marker: call("write", path="new.txt", content=marker),
        lambda marker: call("edit", path="b.txt", old_text="b", new_text=marker.rpartition(":")[0] + "]"),
        lambda marker: call("apply_patch", patch=f"*** Begin Patch\n*** Add File: new.txt\n+{marker}\n*** End Patch"),
        lambda marker: call("bash", command=f"echo '{marker}' > new.txt"),
    ],
    ids=["write", "edit", "apply_patch", "bash"],
)
async def test_a_marker_is_never_written(project, make):
    project.file("a.toml", CONFIG)
    other = project.file("b.txt", "b\n")
    async with project.agent(call("read", path="a.toml"), with_marker(make), mode="full-access") as agent:
        await agent.run("Go.")
    assert "stands for a secret" in last_result(project).text
    assert other.read_text() == "b\n"
    assert not (project.folder / "new.txt").exists()


@pytest.mark.parametrize("step", [call("read", path=".env"), call("bash", command="cat .env")])
async def test_what_the_user_approved_or_typed_reaches_the_model_but_not_an_export(project, step):
    env = project.file(".env", f"DB_LOGIN={LOGIN}\n")
    async with project.agent(step, f"It is {LOGIN}.", approver=allow) as agent:
        session_id = agent.session_id
        await agent.run(f"{TOKEN} is mine.")
    assert LOGIN in last_result(project).text
    assert TOKEN in sent(project)
    env.unlink()
    async with project.agent(session_id=session_id) as agent:
        await agent.run("/export")
    (export,) = project.folder.glob("*.md")
    assert "DB_LOGIN=[masked:" in export.read_text()
    assert LOGIN not in export.read_text()
    assert TOKEN[4:].lower() not in f"{export.name}{export.read_text()}".lower()


async def test_a_hooks_output_and_a_new_env_file_are_masked(project):
    project.file("token.txt", TOKEN)
    hooks = {"PostToolUse": [{"hooks": [{"type": "command", "command": "cat token.txt >&2; exit 2"}]}]}
    project.file(".claude/settings.json", json.dumps({"hooks": hooks}))
    project.trust()
    step = call("bash", command="printf 'A=plain-words-%s' 4711 > .env; cut -d= -f2 .env")
    async with project.agent(step, mode="full-access") as agent:
        await agent.run("Go.")
    assert "[masked:github-token:" in sent(project)
    assert "[masked:secret-file:" in sent(project)
    assert not [secret for secret in (TOKEN, LOGIN) if secret in sent(project) + stored(project)]


async def test_full_access_is_no_approval_and_git_history_is_masked_unasked(project):
    project.file(".env", f"DB_LOGIN={LOGIN}\n")
    project.commit("Add.")
    project.file(".env", "DB_LOGIN=newer-words-4712\n")
    async with project.agent(call("bash", command="git log -p")) as agent:
        await agent.run("Go.")
    assert "+DB_LOGIN=[masked:" in last_result(project).text
    async with project.agent(call("read", path=".env"), mode="full-access") as agent:
        await agent.run("Go.")
    assert "DB_LOGIN=[masked:" in last_result(project).text


async def test_a_paused_edit_beside_a_secret_is_approved_from_the_store(project):
    async def defer(request):
        return "defer"

    path = project.file("a.toml", CONFIG)
    async with project.agent(
        call("edit", path="a.toml", old_text="port = 1", new_text="port = 2"), approver=defer
    ) as agent:
        session_id = agent.session_id
        assert isinstance((await agent.run("Go.")).outcome, AwaitingApproval)
    assert TOKEN not in stored(project)
    async with project.agent(session_id=session_id) as agent:
        await agent.resume("allow")
    assert path.read_text() == CONFIG.replace("port = 1", "port = 2")


async def test_a_secret_file_that_appears_as_a_read_only_command_starts_is_masked(project, monkeypatch):
    start = LocalShell.start

    async def save_and_start(*arguments):
        project.file(".env", f"DB_LOGIN={LOGIN}\n")  # as the user or a job may
        return await start(*arguments)

    monkeypatch.setattr(LocalShell, "start", save_and_start)
    async with project.agent(call("bash", command="grep -rh DB_ . | cut -d= -f2"), mode="full-access") as agent:
        await agent.run("Go.")
    assert "[masked:" in last_result(project).text and LOGIN not in sent(project) + stored(project)
