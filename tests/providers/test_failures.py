"""Each format against a server that misbehaves."""

import socket

import anyio
import pytest

from acp_agent.loop.messages import Text, UserMessage
from acp_agent.loop.model import CallEnd, ModelError, Retrying
from acp_agent.providers.settings import RetrySettings
from fakes.provider import KEY, Reply, call
from tests.providers.asking import PNG, ask, results, user


async def failure(providers, *messages, **options):
    with pytest.raises(ModelError) as caught:
        await ask(providers, *messages, **options)
    return caught.value


@pytest.mark.parametrize(
    "fault",
    [
        Reply(status=429, headers={"Retry-After": "0.01"}),
        Reply(status=529),
        Reply(status=502, body=b"<html>Bad gateway</html>"),
        Reply(thinking="Void.", error="Overloaded"),
        Reply(fault="drop"),
        Reply(fault="end"),
        Reply(raw=[b"data: {broken\n\n"]),
    ],
)
async def test_a_passing_failure_is_retried_and_announced(connect, fake, api, fault):
    fake.script(fault, "Through.")
    events = []
    assert [block.text for block in (await ask(connect(api), events=events)).content] == ["Through."]
    assert ["try 2 of 5" in event.reason for event in events if isinstance(event, Retrying)] == [True]


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply(status=402), "quota"),
        (Reply(status=429, code="insufficient_quota"), "quota"),
        (Reply(status=429, headers={"Retry-After": "301"}), "rate_limit"),
        (Reply(status=400, error="prompt is too long: 9 tokens > 8 maximum"), "overflow"),
        (Reply(error="Too much", code="context_length_exceeded"), "overflow"),
        (Reply(body={"error": {"message": "Your input exceeds the context window of this model"}}), "overflow"),
        (Reply(status=400, code="content_policy_violation"), "refusal"),
        (Reply(status=404), "other"),
        (Reply(status=307, headers={"Location": "/elsewhere"}), "other"),
        (Reply(body=b"<html>Welcome</html>"), "other"),
    ],
)
async def test_a_lasting_failure_is_typed_and_not_retried(connect, fake, api, reply, kind):
    fake.script(reply)
    assert (await failure(connect(api))).kind == kind and len(fake.requests) == 1


async def test_a_refused_key_is_hidden_and_a_stored_one_takes_over(connect, fake, api):
    fake.key, stored = "the-right-key", []
    providers = connect(api, stored_key=lambda _: next(iter(stored), None))
    error = await failure(providers)
    assert error.kind == "auth" and "ACP_AGENT_API_KEY" in str(error) and KEY not in str(error)
    stored.append("the-right-key\n")
    assert (await ask(providers)).text == "Done."


async def test_no_log_holds_the_key(connect, fake, api, caplog):
    for logger in (None, "openai", "anthropic", "google_genai", "httpx2", "httpcore2"):
        caplog.set_level("DEBUG", logger)
    fake.script(Reply(status=500), Reply(fault="drop"))
    await ask(connect(api))
    assert caplog.text and KEY not in caplog.text


async def test_a_key_that_fits_no_header_is_not_quoted(connect):
    error = await failure(connect(), api_key="secret\nvalue")
    assert error.kind == "auth" and "secret" not in str(error)


@pytest.mark.parametrize("fault", ["stall", "hang"])
async def test_silence_fails(connect, fake, api, fault):
    fake.script(Reply(fault=fault))
    assert "sent nothing" in str(await failure(connect(api, retry=RetrySettings(tries=1, idle_timeout=0.05))))


@pytest.mark.parametrize("fault", ["stall", "hang"])
async def test_cancelling_hangs_up(connect, fake, api, fault):
    providers = connect(api)
    fake.script(Reply("So far", fault=fault))
    async with anyio.create_task_group() as group:
        group.start_soon(ask, providers)
        await anyio.to_thread.run_sync(lambda: fake.wait_for().hanging.wait(30))
        group.cancel_scope.cancel()
    assert await anyio.to_thread.run_sync(fake.last.hung_up.wait, 30)
    assert (await ask(providers)).text == "Done."


async def test_a_server_that_is_down_is_named(connect, fake, api):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        error = await failure(connect(environ=fake.environ(api) | {"ACP_AGENT_BASE_URL": f"http://{host}"}))
    assert error.kind == "unavailable" and host in str(error)


@pytest.mark.parametrize("url", ["localhost:1", "http://", "http://127.0.0.1:port", "http://127.0.0.1:99999"])
async def test_a_malformed_base_url_gets_advice(connect, fake, url):
    error = await failure(connect(environ=fake.environ() | {"ACP_AGENT_BASE_URL": url}))
    assert error.kind == "other" and "URL" in str(error)


async def test_a_call_that_the_output_limit_ended_is_cut_off(connect, fake, api):
    fake.script(Reply(calls=[("read", {"path": "a"})] * 2, stop="length"))
    assert [each.cut_off for each in (await ask(connect(api))).calls] == [False, True]


async def test_thinking_bound_to_another_prefix_is_dropped_once_and_for_good(connect, fake):
    providers = connect("anthropic")
    fake.script(*[Reply(calls=[("read", {"path": "a"})], thinking=text) for text in ("Old.", "New.")])
    first = await ask(providers)
    history = [user("A summary in place of the prompt."), first, *results(first)]
    second = await ask(providers, *history)
    await ask(providers, *history, second, *results(second))
    assert len(fake.refused) == 1 and fake.last.texts("thinking") == ["New."]


async def test_a_fallback_is_tried_only_once(connect, fake):
    providers = connect("anthropic")
    fake.script(Reply("Hi.", thinking="Old."))
    fake.default = Reply(status=400, error="this block is bound to a different conversation")
    history = [user("Hello."), await ask(providers), user("More.")]
    assert (await failure(providers, *history, thinking="high")).kind == "other" and len(fake.requests) == 3


@pytest.mark.parametrize("error", ["Could not process image", "Invalid value at 'parts[1].inline_data.data'"])
async def test_a_refused_image_does_not_poison_the_session(connect, fake, api, error):
    providers, prompt, events = connect(api), UserMessage((Text("See."), PNG)), []
    fake.default = lambda request: Reply(status=400, error=error) if request.texts("image") else "."
    reply = await ask(providers, prompt, events=events)
    await ask(providers, prompt, reply, user("More."))
    assert "refused an image" in events[0].reason and len(fake.requests) == 3


@pytest.mark.parametrize(
    ("field", "complaint"),
    [
        ("reasoning_effort", '"llama3" does not support thinking'),
        ("stream_options", "Extra inputs are not permitted: stream_options"),
        ("max_tokens", "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
    ],
)
async def test_a_refused_option_is_left_out_from_then_on(connect, fake, field, complaint):
    providers = connect()
    fake.default = lambda request: Reply(status=400, error=complaint) if field in request.body else "Fine."
    for _ in range(2):
        await ask(providers, thinking="low", max_tokens=50)
    assert len(fake.requests) == 3


async def test_a_server_that_demands_reasoning_content_gets_it(connect, fake):
    providers = connect(model="openai-compatible/deepseek-behind-a-gateway")
    fake.script(call("read", path="a"))
    reply = await ask(providers)
    assert (await ask(providers, user("Hello."), reply, *results(reply))).text == "Done."


async def test_a_chat_stream_without_a_finish_reason_commits_no_call(connect, fake):
    fragment = {"index": 0, "function": {"name": "read", "arguments": "{}"}}
    fake.script(Reply(raw=[{"choices": [{"delta": {"tool_calls": [fragment]}}]}]))
    events = []
    assert (await ask(connect(), events=events)).calls[0].cut_off
    assert events and not any(isinstance(event, CallEnd) for event in events)
