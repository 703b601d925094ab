import threading

import pytest

from acp_agent.tool_names import BUILT_IN_TOOLS
from fakes.editor import Refused, text
from fakes.provider import KEY, Reply, call


def refusal(function, *arguments, **params):
    with pytest.raises(Refused) as caught:
        function(*arguments, **params)
    return caught.value


def test_bad_requests_get_the_right_code(world):
    editor = world.start()
    thread, cwd = editor.open(), str(world.project)
    assert editor.ask("initialize", protocolVersion=99)["protocolVersion"] == 1
    for code, method, params in [
        (-32602, "initialize", {}),
        (-32602, "session/new", {"cwd": "relative", "mcpServers": []}),
        (-32602, "session/new", {"cwd": cwd + "/missing", "mcpServers": []}),
        (-32602, "session/new", {"cwd": cwd, "systemPrompt": {"mode": "override", "content": [text("x")]}}),
        (-32602, "session/prompt", {"sessionId": thread.id, "prompt": "words"}),
        (-32602, "session/prompt", {"sessionId": thread.id, "prompt": [{"type": "text"}]}),
        (-32602, "session/prompt", {"sessionId": thread.id, "prompt": [{"type": "image"}]}),
        (-32602, "session/set_mode", {"sessionId": thread.id, "modeId": "yolo"}),
        (-32602, "session/set_config_option", {"sessionId": thread.id, "configId": "model", "value": "no/such"}),
        (-32602, "session/set_config_option", {"sessionId": thread.id, "configId": "colour", "value": "low"}),
        (-32602, "session/list", {"cursor": "invented"}),
        (-32002, "session/prompt", {"sessionId": "invented", "prompt": [text("x")]}),
        (-32002, "session/load", {"sessionId": "invented", "cwd": cwd, "mcpServers": []}),
    ]:
        assert refusal(editor.ask, method, **params).code == code, (method, params)
    assert thread.ask("session/prompt", prompt=[]) == {"stopReason": "end_turn"} and not world.model.requests
    assert thread.prompt() == "end_turn" and world.model.last.texts("user") == ["Do it."]


def test_a_message_just_under_the_limit_works_and_one_over_it_is_refused(world):
    thread = world.start().open()
    assert thread.prompt("Hello", {**text("there"), "_meta": {"padding": "x" * (63 << 20)}}) == "end_turn"
    assert refusal(thread.prompt, "x" * (65 << 20)).code == -32600
    assert thread.prompt() == "end_turn"


def test_stop_reasons_and_failures(world):
    thread = world.start("max_turns = 1\n[retry]\ntries = 1").open()
    world.model.script(Reply("Ha", stop="length"), Reply("No.", stop="refusal"), call("list_dir"), "Best effort.")
    assert [thread.prompt() for _ in range(3)] == ["max_tokens", "refusal", "max_turn_requests"]
    assert "Best effort." in thread.said and "limit of 1 turns" in thread.said
    world.model.script(Reply(status=500, error="On fire"), Reply(status=401, error="Bad key"))
    failure = refusal(thread.prompt)
    assert failure.code == -32603 and "On fire" in str(failure) and refusal(thread.prompt).code == -32000


def test_a_card_appears_while_its_call_is_still_streaming(world):
    thread = world.start().open()
    world.model.script(call("write", path="big.txt", content="x" * 9000))
    thread.prompt()
    first, growing = thread.updates("tool_call", "tool_call_update")[:2]
    assert (first["kind"], first["status"]) == ("edit", "pending") and "big.txt" in growing["title"]
    (card,) = thread.cards
    assert card["status"] == "completed" and card["rawInput"]["path"] == "big.txt"
    assert card["locations"][0]["path"] == card["content"][0]["path"] == str(world.project / "big.txt")


def test_only_a_clear_yes_is_a_yes(world):
    editor = world.start()
    thread = editor.open()
    unclear = [None, {}, {"outcome": "allow"}, {"outcome": {"optionId": "allow"}}]
    unclear += [
        {"outcome": {"outcome": "selected", "optionId": option}} for option in ("yes", "defer", "review_hunks", [])
    ]
    for answer in [*(lambda _, answer=answer: answer for answer in unclear), lambda _: 1 / 0]:
        editor.answers["session/request_permission"] = answer
        world.model.script(call("bash", command="echo one\ntouch made"))
        assert thread.prompt() == "end_turn"
    assert not (world.project / "made").exists() and len(world.model.requests) == len(unclear) + 1
    assert "echo one\ntouch made" in thread.permission_requests[0]["toolCall"]["content"][0]["content"]["text"]


def test_a_setting_lets_the_turn_go_on_after_a_rejection(world):
    editor = world.start("[permissions]\ncontinue_after_rejection = true")
    editor.choice = "reject"
    world.model.script(call("bash", command="touch made"), "Then I will not.")
    assert editor.open().answer_to("Go.") == "Then I will not."


def test_pickers_take_effect_at_the_next_request_of_the_same_turn(world):
    thread = world.start().open()

    def switch(request):
        thread.ask("session/set_config_option", configId="model", value="openai-compatible/other")
        thread.ask("session/set_config_option", configId="mode", value="read-only")
        return call("write", path="a.txt", content="x")

    world.model.script(switch)
    thread.prompt()
    assert [request.model for request in world.model.requests] == ["fake", "other"]
    assert not (world.project / "a.txt").exists() and "[mode]" in world.model.last.text
    assert thread.updates("current_mode_update")[0]["currentModeId"] == "read-only"


def test_signing_in_and_out_needs_no_restart(world):
    capabilities = {"auth": {"terminal": True}, "_meta": {"terminal-auth": True}}
    editor = world.start(api="anthropic", capabilities=capabilities, ACP_AGENT_API_KEY=None)
    (method,) = editor.introduction["authMethods"]
    assert method["args"] == ["setup"] and method["_meta"]["terminal-auth"]["args"][-1] == "setup"
    assert "ANTHROPIC_API_KEY" in str(refusal(editor.open))
    assert refusal(editor.ask, "authenticate", methodId="setup").code == -32000
    (world.home / "credentials.json").write_text('{"version": 1, "keys": {"anthropic": "stored-key"}}')
    editor.ask("authenticate", methodId="setup")
    thread = editor.open()
    assert thread.prompt() == "end_turn" and world.model.last.key == "stored-key"
    editor.ask("logout")
    assert refusal(thread.prompt).code == -32000


def test_a_chat_that_was_opened_with_no_model_works_at_the_first_message_after_setup(world):
    editor = world.start(ACP_AGENT_MODEL=None, ACP_AGENT_BASE_URL=None, ACP_AGENT_API_KEY=None)
    session = editor.open()
    failure = refusal(session.prompt, "Too early.")
    assert failure.code == -32000 and "acp-agent setup" in str(failure)
    (world.home / "config.toml").write_text(f'model = "own/a"\nproviders.own.base_url = "{world.model.base_url()}"')
    assert session.prompt("Hello.") == "end_turn" and world.model.last.texts("user") == ["Hello."]
    assert session.updates("config_option_update") and session.updates("available_commands_update")
    assert [each["sessionId"] for each in editor.ask("session/list")["sessions"]] == [session.id]


def test_a_client_without_terminal_auth_is_told_how_to_sign_in_only_when_it_must(world):
    assert world.start().introduction["authMethods"] == []
    (method,) = world.start(api="anthropic", ACP_AGENT_API_KEY=None).introduction["authMethods"]
    assert "acp-agent setup" in method["description"] and "type" not in method


def test_the_wire_trace_is_private_and_holds_no_key(world):
    editor = world.start("wire_trace = true")
    server = {"name": "gone", "command": "/no/such", "args": [], "env": [{"name": "X", "value": "mcp-secret"}]}
    editor.open(mcpServers=[server]).prompt(f"My key is {KEY}.")
    editor.close()
    log = world.home / "logs/agent.log"
    assert "My key is [hidden]" in log.read_text() and "mcp-secret" not in log.read_text()
    assert not log.stat().st_mode & 0o077


def test_a_padded_key_and_a_providers_credential_stay_out_of_the_log(world):
    config = 'wire_trace = true\n[providers.openai-compatible]\nheaders = { X-Auth = "Bearer header-secret" }'
    editor = world.start(config, ACP_AGENT_API_KEY=f"{KEY}\n")
    editor.open().prompt(f"Mine are {KEY} and header-secret.")
    editor.close()
    assert "Mine are [hidden] and [hidden]." in (world.home / "logs/agent.log").read_text()


def test_a_typo_that_leaves_no_model_is_named_in_the_refusal(world):
    editor = world.start('modle = "ollama/qwen3"', ACP_AGENT_MODEL=None, ACP_AGENT_API_KEY=None)
    assert all(word in str(refusal(editor.open().prompt)) for word in ("`modle`", "`model`", "acp-agent setup"))


def test_mistyped_names_are_reported_on_opening_and_stay_apart_from_the_reply(open_thread):
    thread = open_thread('summary_model = "antropic/x"\n[permissions]\ndeny = ["bsh(rm)"]')
    thread.editor.wait_until(lambda: "`anthropic`" in thread.said)
    assert "`bash`" in thread.said and thread.said.count("config.toml") >= 2
    thread.prompt()
    assert thread.said.endswith("\n\nDone.") and "\n\n\n" not in thread.said


def test_the_list_of_built_in_tools_is_complete(world, open_thread):
    open_thread(capabilities={"elicitation": {"form": {}}}).prompt()
    assert {*world.model.last.tools, "skill", "lsp"} == set(BUILT_IN_TOOLS)


def test_notices_use_the_update_that_the_client_can_show(world):
    thread = world.start("max_trns = 1", capabilities={"session": {"notices": {}}}).open()
    (notice,) = thread.editor.wait_until(lambda: thread.updates("notice"))
    assert "max_turns" in notice["title"] and thread.answer_to("Hello") == "Done."

    thread = world.start(client="CodeCompanion.nvim").open()
    thread.editor.wait_until(lambda: thread.updates("available_commands_update"))
    assert not thread.said
    assert thread.answer_to("Hello").endswith("Did you mean `max_turns`?\n\nDone.")


def test_the_cost_is_reported_before_the_prompt_is_answered(world):
    world.model.script(Reply("Hi", input_tokens=1000, output_tokens=0))
    thread = world.start(api="anthropic", ACP_AGENT_MODEL="anthropic/claude-sonnet-4-6").open()
    thread.prompt()
    usage = thread.updates("usage_update")[-1]
    assert usage["used"] == 1000 and usage["cost"]["amount"] == pytest.approx(0.003)


def test_a_title_never_delays_a_turn(world):
    release = threading.Event()
    world.model.side = lambda _: release.wait(30) and "A good title"
    thread = world.start().open()
    thread.prompt("/help")
    thread.prompt("First words")
    thread.prompt("More")
    assert [update["title"] for update in thread.updates("session_info_update")] == ["First words"]
    release.set()
    thread.editor.wait_until(lambda: thread.updates("session_info_update")[-1]["title"] == "A good title")
