import pytest

from acp_agent.extensions.commands import FILE_BYTES, find_commands
from acp_agent.extensions.discovery import MAX_FILES


def test_commands_are_found_named_and_described(places, put):
    put("repo/.acp-agent/commands/fix.md", "---\ndescription: Fix a bug\nargument-hint: [issue]\n---\nFix $ARGUMENTS.")
    put("repo/.claude/commands/fix.md", "Shadowed.")
    put("repo/.claude/commands/web/new page.md", "# Add a page\r\nUse the template.")
    put("repo/.claude/commands/README.md", "About these.")
    put("config/commands/mine.md", "Explain $ARGUMENTS")
    commands, problems = find_commands(places)
    assert not problems
    assert [(command.name, command.description, command.hint) for command in commands] == [
        ("fix", "Fix a bug", "[issue]"),
        ("mine", "Explain $ARGUMENTS", "arguments"),
        ("web:new-page", "Add a page", ""),
    ]


@pytest.mark.parametrize(
    ("body", "arguments", "expanded"),
    [
        ("Do $ARGUMENTS, then $ARGUMENTS.", r" \1 $ARGUMENTS ", r"Do \1 $ARGUMENTS, then \1 $ARGUMENTS."),
        ("Run awk '{print $1}'.", "on a.txt", "Run awk '{print $1}'.\n\nArguments: on a.txt"),
        ("Tidy up.", "", "Tidy up."),
    ],
)
def test_arguments(places, put, body, arguments, expanded):
    put("config/commands/do.md", body)
    assert find_commands(places)[0][0].expand(arguments) == expanded


def test_unusable_files_are_named_and_the_rest_work(places, put):
    put("repo/.env", "TOKEN=1")
    put("repo/.claude/commands/good.md", "Fine.")
    bad = [
        put("repo/.claude/commands/empty.md", "---\ndescription: x\n---\n"),
        put("repo/.claude/commands/open.md", "---\ndescription: x\nBody"),
        put("repo/.claude/commands/huge.md", "x" * (FILE_BYTES + 1)),
        put("repo/.claude/commands/leak.md", link="repo/.env"),
        put("repo/.claude/commands/undo.md", "Not the built-in one."),
    ]
    commands, problems = find_commands(places, reserved={"undo"})
    assert [command.name for command in commands] == ["good"]
    assert all(sum(str(path) in problem for problem in problems) == 1 for path in bad)


def test_too_many_files_are_reported(places, put):
    for number in range(MAX_FILES + 1):
        put(f"config/commands/c{number}.md", "x")
    commands, (problem,) = find_commands(places)
    assert len(commands) == MAX_FILES and "too much" in problem
