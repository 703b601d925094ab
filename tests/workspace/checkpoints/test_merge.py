import pytest

from acp_agent.workspace.checkpoints.merge import revert


def lines(words, ending="\n"):
    return "".join(word + ending for word in words.split())


@pytest.mark.parametrize(
    ("before", "after", "current", "expected", "is_clean"),
    [
        ("a b c d", "A b c D", "A b c d", "a b c d", True),  # one hunk was rejected
        ("a b c d", "A b c D", "A b mine c D", "a b mine c d", True),
        ("a b c d", "A b c D", "A b c mine", "a b c mine", False),
        ("a b", "A b", "A mine", "a mine", True),  # the next line
        ("a b c", "A b C", "a mine C", "a mine c", True),  # rejected, and then the next line changed
        ("a b c d", "a B C d", "a b C d", "a b c d", True),  # one of two adjacent edits was rejected
        ("a b } z", "a B C z", "a B } C z", "a B } C z", False),
        ("a z", "a x y z", "a x z", "a z", True),
        ("a b c d", "a B C d", "a B d", "a B d", False),
        ("a z", "a x y z", "a x mine y z", "a x mine y z", False),
        ("a b z", "a z", "a mine z", "a mine z", False),
        ("p } } q r", "p } } } q R", "P } } q R", "P } } q r", False),  # both sides remove one of three equal lines
    ],
)
@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_only_the_agents_lines_go_back(before, after, current, expected, is_clean, encoding, ending):
    *versions, wanted = (
        lines(f"Ċ\u0a0a {text}", ending).encode(encoding) for text in (before, after, current, expected)
    )
    assert revert(*versions) == (wanted, is_clean)


def test_mixed_endings_stray_bytes_and_a_missing_last_newline_are_kept():
    old, new = b"a\r\ncaf\xe9\n\xff\r\nend", b"A\r\ncaf\xe9\n\xff\r\nend"
    assert revert(old, new, new + b" mine") == (old + b" mine", True)


def test_two_lines_are_never_joined():
    assert revert(b"a\nb", b"a\nB\n", b"a\nB\nmine\n") == (b"a\nB\nmine\n", False)


def test_binary_data_is_not_merged():
    assert revert(b"\0a\nb\n", b"\0A\nb\n", b"\0A\nb\nc\n") == (b"\0A\nb\nc\n", False)
