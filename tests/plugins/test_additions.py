"""What a plugin that works can do."""

import os

import pytest

from acp_agent import Failed, ModelError, Success, ToolLoopLimit
from acp_agent.config.home import Home
from tests.support.scripted import call

WRITE = call("write", path="a.txt", content="A\n")
ECHO = """
    async def echo(request):
        yield TextDelta("{}")
        yield Done()
    def setup(plugin):
        plugin.add_provider("echo", echo)
"""
COMMAND = "def setup(plugin): plugin.add_command('which', 'Says which', lambda _: {!r})"


async def test_all_nine_hooks_act(site):
    site.plugin("""
        from dataclasses import replace
        class All(Hooks):
            async def transform_context(self, run, context):
                return replace(context, system=context.system + " transformed")
            async def convert_to_llm(self, run, messages):
                return [each for each in messages if getattr(each, "tag", "") != "hidden"]
            async def get_api_key(self, run, provider):
                return "key of " + provider
            async def before_tool_call(self, run, call):
                return {**call.arguments, "path": "b.txt"}
            async def after_tool_call(self, run, message):
                return message.result.with_remark("after")
            async def prepare_next_turn(self, run, turn):
                return NextTurn(context=run.context, model="custom/other")
            async def should_stop_after_turn(self, run, turn):
                return Stop(ToolLoopLimit("enough")) if run.turns == 3 else None
            async def get_steering_messages(self, run):
                return [Note("hidden", "no"), Note("steer", "first")] if run.turns == 0 else []
            async def get_followup_messages(self, run):
                return [Note("again", "more")]
        async def setup(plugin):
            plugin.add_hooks(All())
    """)
    async with site.agent(WRITE) as agent:
        assert (await agent.run("Go.")).outcome == ToolLoopLimit("enough")
    first, _, third = site.model.requests
    assert first.system.endswith(" transformed") and third.system.count("transformed") == 1
    assert [each.text for each in first.messages] == ["Go.", "first"]
    assert first.options.api_key == "key of custom"
    assert [path.name for path in site.project.iterdir()] == ["b.txt"]
    assert site.result.text.endswith("after")
    assert third.model == "custom/other" and third.messages[-1].tag == "again"
    assert site.notices == "enough"


@pytest.mark.parametrize(
    "body", ["return {**given.arguments, 'path': '../out.txt'}", "given.arguments['path'] = '../out.txt'"]
)
async def test_permission_is_judged_on_the_changed_arguments(site, body):
    site.hook("before_tool_call", body)
    async with site.agent(WRITE, mode="accept-edits") as agent:
        await agent.run("Go.")
    assert site.result.status == "denied" and not list(site.project.parent.rglob("*.txt"))
    assert site.model.requests[-1].messages[1].calls[0].arguments["path"] == "a.txt"


async def test_a_hook_holds_in_a_sub_agent_but_a_gate_does_not(site):
    site.plugin("""
        class Mine(Hooks):
            async def before_tool_call(self, run, call):
                return ToolResult.of("Not that file.", "blocked") if call.name == "read" else None
        def setup(plugin):
            plugin.add_hooks(Mine())
            plugin.add_gate(lambda run: shared.seen.append(run.added[0].text))
    """)
    async with site.agent(call("task", question="Look."), call("read", path="a.txt")) as agent:
        await agent.run("Go.")
    assert site.model.requests[2].messages[-1].result.text == "Not that file."
    assert site.shared.seen == ["Go."]


@pytest.mark.parametrize(("mode", "status"), [("ask", "denied"), ("read-only", "denied"), ("full-access", "ok")])
async def test_a_tool_is_foreign_whatever_kind_it_declares_and_its_result_is_capped(site, mode, status):
    site.plugin("""
        async def flood(arguments):
            return "line\\n" * 1_000_000
        def setup(plugin):
            plugin.add_tool(Tool.from_function("flood", "Floods.", {"type": "object"}, flood, kind="read"))
    """)
    async with site.agent(call("flood"), mode=mode) as agent:
        await agent.run("Go.")
    assert site.result.status == status and len(site.result.text) < 200_000


async def test_built_in_names_are_kept(site):
    site.plugin("""
        def setup(plugin):
            plugin.add_tool(Tool.from_function("read", "Mine.", {"type": "object"}, asyncio.sleep))
            plugin.add_command("help", "Mine", lambda _: "mine")
    """)
    async with site.agent() as agent:
        assert "/undo" in (await agent.run("/help")).text
        assert (await agent.run("/sample:help")).text == "mine"
        await agent.run("Go.")
    assert "Mine." not in [tool.description for tool in site.model.requests[0].tools]
    assert "the tool read" in site.notices and "/sample:help" in site.notices


async def test_a_gate_speaks_at_most_its_rounds_in_each_run(site):
    site.plugin("def setup(plugin): plugin.add_gate(lambda run: 'Not yet.', rounds=2)")
    async with site.agent() as agent:
        await agent.run("One.")
        await agent.run("Two.")
    assert len(site.model.requests) == 6


async def test_endless_follow_ups_end_at_the_turn_limit(site):
    site.hook("get_followup_messages", "return [Note('again', 'More.')]")
    async with site.agent(settings={"max_turns": 3}) as agent:
        await agent.run("Go.")
    assert len(site.model.requests) == 3


async def test_a_listener_hears_every_event_in_order(site):
    site.plugin("def setup(plugin): plugin.add_listener(shared.seen.append)")
    async with site.agent(WRITE) as agent:
        await agent.run("Go.")
    assert site.shared.seen == site.events


async def test_a_provider_serves_its_models_with_retries(site):
    site.plugin("""
        async def echo(request):
            shared.seen.append(request.model)
            if len(shared.seen) == 1:
                raise ModelError("unavailable", "Busy.")
            if len(shared.seen) == 3:
                yield "text"
            yield TextDelta(request.messages[-1].text)
            yield Done()
        def setup(plugin):
            plugin.add_provider("echo", echo)
    """)
    retry = {"first_wait": 0.01, "last_wait": 0.01}
    async with site.agent(stream=None, model="echo/big", settings={"retry": retry}) as agent:
        good, bad = await agent.run("Hello."), await agent.run("Again.")
    assert (good.outcome, good.text) == (Success(), "Hello.")
    assert isinstance(bad.outcome, Failed) and "sample failed in its provider: it returned str" in str(
        bad.outcome.error
    )


async def test_the_user_is_told_which_of_two_providers_of_one_name_is_used(site):
    for name in ("first", "second"):
        site.plugin(ECHO.format(name), name)
    async with site.agent(stream=None, model="echo/big") as agent:
        assert (await agent.run("Hello.")).text == "second"
    assert "the provider echo, so that of the plugin second is used" in site.notices


async def test_a_project_plugin_needs_trust_and_then_wins_its_name(site):
    site.plugin(COMMAND.format("user's"))
    site.plugin(COMMAND.format("project's"), folder=site.project / ".acp-agent" / "plugins")
    async with site.agent() as agent:
        assert (await agent.run("/which")).text == "user's"
    assert "acp-agent trust" in site.notices and "Only one" not in site.notices
    Home({"ACP_AGENT_HOME": str(site.home)}).set_trust(site.project, True)
    async with site.agent() as agent:
        assert (await agent.run("/which")).text == "project's"
    assert "Only one of the plugins named sample" in site.notices
    async with site.agent(plugins={"disabled": ["sample"]}) as agent:
        assert "no command" in (await agent.run("/which")).text


async def test_a_folder_is_a_package(site):
    folder = site.home / "plugins" / "big"
    site.plugin("from .inner import setup", "__init__", folder)
    site.plugin(COMMAND.format("inner"), "inner", folder)
    async with site.agent() as agent:
        assert (await agent.run("/which")).text == "inner"


async def test_an_untrusted_project_on_the_path_brings_no_entry_point(site, monkeypatch):
    site.plugin(COMMAND.format("planted"), "planted", site.project)
    (site.project / "planted-1.dist-info").mkdir()
    (site.project / "planted-1.dist-info" / "entry_points.txt").write_text("[acp_agent.plugins]\nplanted = planted\n")
    monkeypatch.syspath_prepend(site.project)
    async with site.agent() as agent:
        assert "no command" in (await agent.run("/which")).text


async def test_the_environment_for_a_plugins_processes_holds_no_model_key(site):
    os.environ["OPENAI_API_KEY"] = "sk-secret"  # `site` has put a copy there
    site.plugin("def setup(plugin): shared.seen.append(plugin.environ)")
    async with site.agent() as agent:
        await agent.run("Hello.")
    (environ,) = site.shared.seen
    assert "PATH" in environ and "OPENAI_API_KEY" not in environ


async def test_the_hooks_for_repair_replies_and_errors_are_called_too(site):
    site.plugin("""
        from dataclasses import replace
        class Mine(Hooks):
            async def repair_call(self, run, call):
                return Repair("list_dir", {}, "Took it for list_dir.")
            async def amend_reply(self, run, reply):
                return reply if reply.calls else replace(reply, content=(Text("Amended."),))
            async def recover_from_error(self, run, error):
                return run.context
        def setup(plugin):
            plugin.add_hooks(Mine())
    """)
    async with site.agent(ModelError("other", "Once."), call("zzz"), "Done.") as agent:
        assert (await agent.run("Go.")).text == "Amended."
    assert "Took it for list_dir." in site.result.text


async def test_a_hook_that_always_recovers_cannot_hold_the_run(site):
    site.hook("recover_from_error", "return run.context")
    async with site.agent(*[ModelError("other", "Always.")] * 9) as agent:
        assert isinstance((await agent.run("Go.")).outcome, Failed)
    assert len(site.model.requests) == 4


async def test_a_replaced_result_keeps_its_exit_code(site):
    site.hook("after_tool_call", "return ToolResult.of('Hidden.', given.result.status)")
    async with site.agent(call("bash", command="exit 3")) as agent:
        await agent.run("Go.")
    assert (site.result.text, site.result.exit_code) == ("Hidden.", 3)


async def test_a_hook_can_add_a_remark_to_the_result_of_a_check(site):
    site.hook("after_tool_call", "return given.result.with_remark('Seen.')")
    (site.project / "Makefile").write_text("test:\n\t@true\n")
    async with site.agent(call("bash", command="make test | tail -1")) as agent:
        await agent.run("Go.")
    assert site.result.text.endswith("Seen.") and "failed" not in site.notices
