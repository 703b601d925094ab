import random

import pytest

from acp_agent.extensions.lsp.diagnostics import Position, introduced, parse_diagnostics


def problems(text):
    """Each line that starts with `!` has an error, whose message is the line's first word."""
    items = [
        {"range": {"start": {"line": number, "character": 0}}, "message": line.split()[0].replace("_", " ")}
        for number, line in enumerate(text.split("\n"))
        if line.startswith("!")
    ]
    return parse_diagnostics(items, text, "test")


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("!a\nok", "new\nnew\n!a\nok", []),
        ("!a one", "!a two", []),
        ("!a", "!b", [1]),
        ("top\nok\n!a", "top\n!a\nok\n!a", [2]),
        ("!a one\nok\nend", "!a two\n!a one\nok\nchanged", [1]),
        ("!see_line_3", "new\n!see_line_4", []),
        ("!takes_3", "!takes_4", [1]),
    ],
)
def test_which_errors_are_new(old, new, lines):
    assert [error.at.line for error in introduced(problems(old), problems(new), old, new)] == lines


def test_without_a_baseline_only_the_edited_lines_are_blamed():
    old, new = "!a\nok\n!c\nok\n!e", "!a\n!b\n!c\n!d\n!e"
    assert [error.message for error in introduced(None, problems(new), old, new)] == ["!b", "!d"]


def test_positions_survive_the_round_trip():
    rng = random.Random(1)
    for _ in range(200):
        lines = "".join(rng.choices("aé😀𝒳\f\u2028", k=12)).split("\n")
        position = Position(1, rng.randint(1, 13))
        channel = position.for_server(lines)
        assert channel["character"] == sum(1 + (ord(each) > 0xFFFF) for each in lines[0][: position.column - 1])
        assert Position.from_server(channel, lines) == position
