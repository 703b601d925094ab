import pytest

from fakes.provider import Reply, call
from fakes.replies import chat_chunk


@pytest.mark.parametrize(
    ("refusal", "told"),
    [(Reply(stop="refusal"), "refused"), (Reply(status=400, error="Against the content_policy"), "content_policy")],
)
def test_a_refused_request_is_explained_and_not_sent_again(open_thread, world, refusal, told):
    thread = open_thread()
    world.model.script("Hello.", call("list_dir"), refusal)
    thread.prompt("First.")
    assert thread.prompt("Forbidden.") == "refusal" and told in thread.said
    thread.ask("session/resume", cwd=str(world.project))
    thread.prompt("Third.")
    sent = world.model.last
    assert "First." in sent.text and "may have changed files" in sent.text
    assert "Forbidden." not in sent.text and not sent.results


def test_the_meter_shows_the_estimate_when_the_provider_counts_nothing(open_thread, world):
    thread = open_thread()
    world.model.script(Reply("Hello.", input_tokens=0))
    thread.prompt()
    assert thread.updates("usage_update")[-1]["used"] == pytest.approx(len(world.model.last.raw) / 4, rel=0.2)


def test_the_user_is_told_while_a_summary_waits_to_be_retried(open_thread, world):
    thread = open_thread('summary_model = "fake/summary"')
    world.model.script(Reply(status=429, headers={"Retry-After": "0"}), model="summary")
    world.model.script(*["Long notes. " * 500] * 3)
    for words in ("First.", "Second.", "Third.", "/compress"):
        thread.prompt(words)
    assert "Retrying" in thread.said


def test_a_fallback_model_serves_one_prompt(open_thread, world):
    thread = open_thread('fallback_models = ["fake/spare"]')
    world.model.script(Reply(status=402), call("list_dir"))
    assert thread.prompt() == thread.prompt() == "end_turn"
    assert [request.model for request in world.model.requests] == ["main", "spare", "spare", "main"]
    assert "to fake/spare" in thread.said


def test_status_shows_the_cost_the_cache_and_an_unknown_price(open_thread, world):
    thread = open_thread()
    usage = {"prompt_tokens": 1000, "cost": 0.25}
    world.model.script(Reply(raw=[chat_chunk("stop", content="Hi.") | {"usage": usage}]))
    world.model.script(Reply("Hi.", input_tokens=1000, cached_tokens=900))
    for words in ("One.", "Two.", "/status"):
        thread.prompt(words)
    assert "more than $0.2500, as no price is known for fake/main" in thread.said and "45% of 2,000" in thread.said


def test_a_fallback_model_finishes_a_reply_that_an_outage_broke(open_thread, world):
    thread = open_thread('fallback_models = ["fake/spare"]\n[retry]\ntries = 1')
    world.model.script(Reply("The first half, ", fault="drop"), Reply(status=503), "and the second.")
    assert thread.prompt() == "end_turn" and thread.said.count("The first half") == 1
    assert world.model.last.model == "spare" and world.model.last.texts("assistant") == ["The first half, "]


def test_a_server_that_rejects_every_call_does_not_hold_the_prompt(open_thread, world):
    rejected = Reply(status=400, code="tool_use_failed")
    world.model.default = lambda request: rejected if request.allows_tools else "I give up."
    open_thread().prompt()
    assert 1 < len(world.model.requests) < 12
