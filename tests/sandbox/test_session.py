"""The sandbox in a whole session, with the permission policy, the file tools and undo."""

import os

from acp_agent.changes import snapshot
from acp_agent.loop.events import Notice
from acp_agent.workspace.sandbox import holder
from tests.sandbox.conftest import CANARY, python
from tests.sandbox.test_network import fetch
from tests.support.scripted import call


async def test_a_command_runs_unasked_keeps_deny_rules_and_is_undone(chat, scratch):
    scratch.file("private/plan.txt", CANARY)
    scratch.file("try.sh", "cat private/*; echo new > made; ls made")
    result, _ = await chat.play("sh try.sh", then=["/undo"], permissions={"deny": ["read(private/**)"]})
    assert "made" in result and CANARY not in result and chat.asked == ["Also take back made?"]
    assert not (scratch.project / "made").exists()


async def test_the_file_tools_and_commands_share_the_private_tmp(chat):
    name = f"/tmp/try-{os.urandom(4).hex()}"
    write = call("write", path=f"{name}.txt", content="echo $((6 * 7))")
    results = await chat.play(write, f"sh {name}.txt > {name}.out", call("read", path=f"{name}.out"))
    assert "42" in results[-1] and not chat.asked and not os.path.exists(f"{name}.txt")


async def test_outside_auto_the_file_tools_mean_the_real_tmp(chat):
    name = f"/tmp/try-{os.urandom(4).hex()}"
    results = await chat.play(f"sh -c 'echo private > {name}; cat {name}'", call("read", path=name), mode="read-only")
    assert results[0].startswith("private") and "does not exist" in results[1]


async def test_leaving_asks_each_time_and_no_grant_lets_a_command_out(chat, scratch):
    outside = scratch.file("../outside.txt")
    scratch.file("add.sh", f"echo x >> {outside}")
    chat.answer = "always"
    await chat.play("sh add.sh", mode="ask")
    leave = call("bash", command="sh add.sh", access={"outside": True})
    await chat.play(leave, "sh add.sh", leave)
    assert outside.read_text() == "x\n" * 3 and len(chat.asked) == 3


async def test_always_allows_a_host_in_later_sessions(chat, scratch, serve):
    scratch.environ["http_proxy"] = f"http://127.0.0.1:{serve().port}"
    chat.answer = "always"
    for _ in range(2):
        assert await chat.play(fetch("http://site.test/")) == ["200"]
    assert chat.asked == ["Connect to site.test"]


async def test_without_bubblewrap_there_is_one_notice_and_commands_ask(chat, scratch, monkeypatch):
    monkeypatch.setattr(holder, "_PROGRAM_FOLDERS", str(scratch.root))
    await chat.play("touch a", "touch b")
    notices = [event.text for event in chat.events if isinstance(event, Notice)]
    assert chat.asked == ["touch a", "touch b"]
    assert ["bubblewrap is not installed" in text for text in notices] == [True]


async def test_an_untrusted_project_widens_nothing(chat, scratch):
    secret = scratch.file("~/notes/a.txt", CANARY)
    scratch.file(".acp-agent/config.toml", f'[sandbox]\nread = ["{secret.parent}"]\noutside = ["sh"]')
    scratch.file("try.sh", f"cat {secret}")
    (result,) = await chat.play("sh try.sh")
    assert "exists, but is hidden" in result and CANARY not in result


async def test_what_undo_could_not_bring_back_is_read_only_until_the_user_agrees(chat, scratch, monkeypatch):
    monkeypatch.setattr(snapshot, "BUDGET_BYTES", 1 << 20)
    large = scratch.file("large.csv", "x" * (2 << 20))
    for folder in ("vendor/fork", ".venv/src/fork"):
        scratch.commit(scratch.file(f"{folder}/a.c").parent)
    results = await chat.play(
        "rm -rf large.csv vendor .venv", call("bash", command="rm large.csv", access={"write": ["large.csv"]})
    )
    assert "large.csv is read-only, since /undo could not bring it back" in results[0]
    assert all((scratch.project / name / ".git/HEAD").exists() for name in ("vendor/fork", ".venv/src/fork"))
    assert not large.exists() and len(chat.asked) == 1


async def test_each_new_secret_is_hidden_from_the_next_command(chat, scratch):
    scratch.file("a/.cursorignore", "*.csv")
    scratch.file("a/b/people.csv", CANARY)
    scratch.file("a/.env.swp", CANARY)
    scratch.file("try.sh", f"printf %s {CANARY[:3]} {CANARY[3:]} > a/b/.env")
    results = await chat.play(
        "sh try.sh", python("print([open(f).read() for f in ('a/b/.env', 'a/b/people.csv', 'a/.env.swp')])")
    )
    assert results[1].startswith("['', '', '']")
