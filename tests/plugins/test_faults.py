"""A plugin that raises, exits, hangs, prints or answers nonsense."""

import sys
import threading

import anyio
import pytest

from acp_agent import Cancelled, Success
from acp_agent.plugins import host, loaded
from tests.support.scripted import call

WRITE = call("write", path="a.txt", content="A\n")
BLOCK = "shared.entered.set(); shared.release.wait()"
QUICK = {"hook_seconds": 0.3, "work_seconds": 0.3}
FAULTS = {
    "raise KeyError('oops')": "KeyError: 'oops' (sample.py, line",
    "sys.exit(3)": "SystemExit: 3",
    "raise asyncio.CancelledError": "CancelledError",
    "return 42": "it returned int",
    "await asyncio.Event().wait()": "more than 0.3 s",
    BLOCK: "more than 0.3 s",
}
OTHER_HOOKS = [
    "transform_context",
    "convert_to_llm",
    "get_api_key",
    "after_tool_call",
    "prepare_next_turn",
    "should_stop_after_turn",
    "get_steering_messages",
    "get_followup_messages",
]


def limits_for(reason):
    return QUICK if "more than" in reason else {}


async def in_thread(function):
    return await anyio.to_thread.run_sync(function, abandon_on_cancel=True)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        *FAULTS.items(),
        ("return ToolResult('text')", "str in place of tuple, in ToolResult.content"),
        ("given.arguments['path'] = object()", "not JSON"),
    ],
)
async def test_a_call_does_not_run_when_its_before_hook_fails(site, body, reason):
    site.hook("before_tool_call", body)
    async with site.agent(WRITE, plugins=limits_for(reason)) as agent:
        assert (await agent.run("Go.")).outcome == Success()
    assert site.result.status == "blocked" and not (site.project / "a.txt").exists()
    assert reason in site.notices


@pytest.mark.parametrize("body", ["sys.exit(3)", "return 42", "return [42]"])
async def test_other_hooks_fail_open_and_are_reported_once(site, body):
    methods = "".join(f"    async def {hook}(self, *_): {body}\n" for hook in OTHER_HOOKS)
    site.plugin(f"class Mine(Hooks):\n{methods}def setup(plugin): plugin.add_hooks(Mine())")
    async with site.agent(WRITE) as agent:
        assert (await agent.run("Go.")).outcome == Success()
    assert site.result.status == "ok"
    assert [site.notices.count(f"failed in {hook}:") for hook in OTHER_HOOKS] == [1] * len(OTHER_HOOKS)


@pytest.mark.parametrize(("hook", "messages"), [("transform_context", "given.messages"), ("convert_to_llm", "given")])
async def test_what_a_hook_changes_in_place_is_checked_too(site, hook, messages):
    site.hook(hook, f"{messages}.append({{'role': 'user', 'content': 'Be brief.'}}); return given")
    async with site.agent(WRITE) as agent:
        assert (await agent.run("Go.")).outcome == Success()
    assert f"failed in {hook}: it returned dict" in site.notices and site.result.status == "ok"


async def test_a_swap_to_an_unknown_model_is_left_out(site):
    site.hook("prepare_next_turn", "return NextTurn(model='nowhere/x')")
    async with site.agent(WRITE) as agent:
        assert (await agent.run("Go.")).outcome == Success()
    assert "no provider 'nowhere'" in site.notices


async def test_a_blocked_hook_is_asked_once_and_the_others_go_on(site):
    site.plugin(f"""
        class Mine(Hooks):
            async def get_api_key(self, run, provider):
                shared.seen.append("key"); {BLOCK}
            async def before_tool_call(self, run, call):
                shared.seen.append("call")
        def setup(plugin):
            plugin.add_hooks(Mine())
    """)
    async with site.agent(WRITE, plugins=QUICK) as agent:
        await agent.run("Go.")
    assert site.shared.seen == ["key", "call"] and site.result.status == "ok"


async def test_blocked_threads_are_bounded(site, monkeypatch):
    monkeypatch.setattr(loaded, "MAX_THREADS", 1)
    site.plugin(f"def stuck(_): {BLOCK}\ndef setup(plugin): plugin.add_command('stuck', 'Blocks', stuck)")
    async with site.agent(plugins=QUICK) as agent:
        assert "more than 0.3 s" in (await agent.run("/stuck")).text
        assert "block all its threads" in (await agent.run("/stuck")).text


@pytest.mark.parametrize(("body", "reason"), FAULTS.items())
async def test_a_tool_a_command_and_a_gate_fail_alone(site, body, reason):
    site.plugin(f"""
        async def bad(_):
            {body}
        def setup(plugin):
            plugin.add_tool(Tool.from_function("bad", "Fails.", {{"type": "object"}}, bad))
            plugin.add_command("bad", "Fails", bad)
            plugin.add_gate(bad)
    """)
    async with site.agent(call("bad"), plugins=limits_for(reason)) as agent:
        assert reason in (await agent.run("/bad")).text
        assert (await agent.run("Go.")).outcome == Success()
    assert site.result.is_error and reason in site.result.text and "failed in a gate" in site.notices


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("def setup(:", "SyntaxError"),
        ("import no_such_module", "ModuleNotFoundError"),
        ("sys.exit()", "SystemExit"),
        ("", "no function `setup(plugin)`"),
        (BLOCK, "more than 1 s"),
        ("def setup(plugin): plugin.add_gate(lambda _: 'Again.'); plugin.add_hooks(Hooks)", "an instance"),
        ("def setup(p): p.add_tool(Tool.from_function('a b', '', {'type': 'object'}, print))", "letters"),
        ("def setup(p): p.add_tool(Tool.from_function('a', '', {'type': 'object', 'required': 1}, print))", "Schema"),
    ],
)
async def test_a_plugin_that_cannot_load_adds_nothing_and_spoils_no_other(site, code, reason):
    site.plugin(code)
    site.plugin("def setup(plugin): plugin.add_command('fine', 'Works', lambda _: 'fine')", "other")
    async with site.agent(plugins={"load_seconds": 1} if code == BLOCK else {}) as agent:
        assert (await agent.run("/fine")).text == "fine"
        await agent.run("Go.")
    assert len(site.model.requests) == 1 and reason in site.notices


@pytest.mark.parametrize("hook", ["before_tool_call", "get_steering_messages", "after_tool_call"])
async def test_a_cancel_does_not_wait_for_a_blocked_hook(site, hook):
    site.hook(hook, BLOCK)
    async with site.agent(WRITE, plugins={"hook_seconds": 600}) as agent, anyio.create_task_group() as tasks:

        async def cancel():
            await in_thread(site.shared.entered.wait)
            agent.cancel()

        tasks.start_soon(cancel)
        assert (await agent.run("Go.")).outcome == Cancelled()
        site.shared.release.set()
        assert (await agent.run("Again.")).outcome == Success()


async def test_a_cancel_reaches_the_plugin(site):
    site.plugin("""
        async def wait(_):
            try:
                shared.entered.set()
                await asyncio.Event().wait()
            finally:
                shared.release.set()
        def setup(plugin):
            plugin.add_command("wait", "Waits", wait)
    """)
    async with site.agent() as agent:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(agent.run, "/wait")
            await in_thread(site.shared.entered.wait)
            agent.cancel()
        await in_thread(site.shared.release.wait)


@pytest.mark.parametrize("body", ["sys.exit(1)", BLOCK])
async def test_a_listener_that_fails_is_reported_once(site, body):
    site.plugin(f"def hear(event): {body}\ndef setup(plugin): plugin.add_listener(hear)")
    async with site.agent(WRITE, plugins=QUICK) as agent:
        assert (await agent.run("Go.")).outcome == Success()
    assert site.notices.count("failed in a listener") == 1


async def test_a_listener_that_falls_far_behind_is_turned_off(site, monkeypatch):
    monkeypatch.setattr(host, "MAX_WAITING", 3)
    site.plugin(f"def hear(event): {BLOCK}\ndef setup(plugin): plugin.add_listener(hear)")
    async with site.agent(WRITE) as agent:
        await agent.run("Go.")
        site.shared.release.set()
    assert "3 events behind" in site.notices


async def test_prints_are_reported_once_and_only_ours_reach_stdout(site, capsys):
    site.plugin("print('loading')\ndef setup(plugin): plugin.add_listener(print)")
    async with site.agent() as agent:
        await agent.run("Go.")
        print("ours")
    assert capsys.readouterr().out == "ours\n"
    assert site.notices.count("printed") == 1 and "'loading'" in site.notices


async def test_threads_and_modules_end_with_the_session(site):
    site.plugin("import threading\ndef setup(plugin): shared.seen.append(threading.current_thread())")
    async with site.agent():
        (thread,) = site.shared.seen
        assert thread is not threading.current_thread()
    await in_thread(thread.join)
    assert not [name for name in sys.modules if name.startswith("acp_agent_plugin_")]
