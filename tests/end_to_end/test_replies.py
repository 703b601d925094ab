import pytest

from fakes.provider import Reply, call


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
