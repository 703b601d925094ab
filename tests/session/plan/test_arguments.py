import pytest

from acp_agent.session.plan import parse_arguments


@pytest.mark.parametrize("option", ["--confirm", "—confirm", "-confirm", "--confrim", "--Confirm"])
def test_a_slip_of_the_hand_does_not_skip_the_approval(option):
    assert parse_arguments(f"{option}\nadd tests") == ("add tests", "confirm")


def test_a_last_confirm_asks_and_stays_in_the_request():
    assert parse_arguments("add the flag --confirm") == ("add the flag --confirm", "confirm")


@pytest.mark.parametrize("text", ["--config should take a path", "--cancel is ignored, fix it", "confirm the order"])
def test_other_words_are_the_request(text):
    assert parse_arguments(text) == (text, "")
