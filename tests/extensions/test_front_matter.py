import random

import pytest

from acp_agent.extensions.folders import UnusableFile
from acp_agent.extensions.front_matter import split_front_matter


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("description: Use when: a test fails", "Use when: a test fails"),
        ("description:   no  ", "no"),
        ("Description : Fix step #12 # for now", "Fix step #12"),
        ('description: "Say \\"hi\\": # twice"', 'Say "hi": # twice'),
        ("description: 'It''s quoted'", "It's quoted"),
        ('description: "Fast" is the aim', '"Fast" is the aim'),
        ("description: >-\n  Two\n\n  lines: here\nname: x", "Two lines: here"),
        ("description: |\n\tTabbed", "Tabbed"),
        ("description:\n  On the\n  next line", "On the next line"),
        ("description: [file] [line]", "[file] [line]"),
        ("  name: x\n  description: Indented", "Indented"),
        ("# why\ntools:\n- Read\nmetadata:\n  description: inner\ndescription: *Outer*", "*Outer*"),
    ],
)
def test_values_as_people_write_them(written, meant):
    fields, body = split_front_matter(f"\n--- \n{written}\n---\n\nBody\n---\nMore\n")
    assert (fields["description"], body) == (meant, "Body\n---\nMore")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("---\nname: x\nBody", "no closing"),
        ("---\nname: x\njust words\n---\n", "line 3"),
        ("---\ndescription: x\ntools = Read\n---\n", "line 3"),
        ("---\n- a list\n---\n", "line 2"),
        ("---\nname: [open\n---\n", "never closes"),
        ('---\nname: "open\n---\n', "never closes"),
    ],
)
def test_what_is_malformed_says_why(text, reason):
    with pytest.raises(UnusableFile, match=reason):
        split_front_matter(text)


def test_any_text_is_parsed_or_refused():
    pieces = ["name:", "description: ", "\n", "\n  ", "---", '"', "'", "|", ">", "[", "]", "\\U", "&a", "*a", "#", "9"]
    generator = random.Random(1)
    parsed = 0
    for _ in range(3000):
        try:
            fields, _ = split_front_matter(f"---\nx: {''.join(generator.choices(pieces, k=8))}\n---\nBody")
        except UnusableFile:
            continue
        parsed += 1
        assert all(isinstance(value, str) and "\n" not in value for value in fields.values())
    assert parsed > 500


def test_a_description_may_go_on_with_unindented_examples():
    example = '<example>\nContext: A change.\nuser: "Check it"\nname: inner\n</example>'
    fields, _ = split_front_matter(f"---\nname: x\ndescription: Reviews.\nExamples:\n\n{example}\nmodel: opus\n---\n")
    assert fields.keys() == {"name", "description", "model"} and fields["name"] == "x"
    assert fields["description"] == f"Reviews. Examples: {' '.join(example.split())}"
