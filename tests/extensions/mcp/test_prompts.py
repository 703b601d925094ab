import pytest

from acp_agent.extensions.mcp.listing import McpPrompt
from acp_agent.extensions.mcp.results import message_content
from acp_agent.loop.messages import text_of

WEATHER = McpPrompt("weather.today", "", {"city": True, "note": False})


@pytest.mark.parametrize(
    ("text", "arguments", "rest"),
    [
        ("Oslo", {"city": "Oslo"}, ""),
        ('"New York" it\'s a=b  cold', {"city": "New York", "note": "it's a=b  cold"}, ""),
        ("note='two words' San José", {"city": "San José", "note": "two words"}, ""),
        ("city=Oslo note=x be brief", {"city": "Oslo", "note": "x"}, "be brief"),
        (r"C:\temp", {"city": r"C:\temp"}, ""),
    ],
)
def test_every_word_is_used(text, arguments, rest):
    assert WEATHER.parse_arguments(text) == (arguments, rest)


def test_a_required_argument_is_named():
    assert (WEATHER.command_name("My Tools"), WEATHER.usage) == ("My-Tools:weather-today", "<city> [note]")
    with pytest.raises(ValueError, match="needs `city`"):
        WEATHER.parse_arguments("note=x")


def test_roles_are_kept_as_labels():
    messages = [{"role": role, "content": {"type": "text", "text": "Hi."}} for role in ("user", "assistant")]
    assert text_of(message_content({"messages": messages})) == "[user]\nHi.\n[assistant]\nHi."
    assert text_of(message_content({"messages": messages[:1]})) == "Hi."
