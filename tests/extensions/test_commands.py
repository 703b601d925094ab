import pytest

from acp_agent.extensions.commands import INLINE_COMMAND, MAX_FILE_BYTES, find_commands
from acp_agent.extensions.folders import MAX_FILES


def test_commands_are_found_named_and_described(places, put):
    put("repo/.acp-agent/commands/fix.md", "---\ndescription: Fix a bug\nargument-hint: [issue]\n---\nFix $ARGUMENTS.")
    put("repo/.claude/commands/fix.md", "Shadowed.")
    put("repo/.claude/commands/web/new page.md", "# Add a page\r\nUse the template.")
    put("repo/.claude/commands/README.md", "About these.")
    put("config/commands/mine.md", "Explain $ARGUMENTS")
    commands, problems = find_commands(places)
    assert len(problems) == 1 and "same name" in problems[0]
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
        ("Move $ARGUMENTS[0] to $ARGUMENTS[1]$ARGUMENTS[2].", 'a "b c"', "Move a to b c."),
        ("Move $1 to $2, for $5 or $1.50.", r"C:\a it's", r"Move C:\a to it's, for $5 or $1.50."),
        ("Move $0 to $1.", "a b", "Move a to b."),
        ("Look in src/$1.", "a b", "Look in src/a.\n\nArguments: a b"),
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
        put("repo/.claude/commands/huge.md", "x" * (MAX_FILE_BYTES + 1)),
        put("repo/.claude/commands/leak.md", link="repo/.env"),
        put("repo/.claude/commands/undo.md", "Not the built-in one."),
    ]
    commands, problems = find_commands(places, reserved={"undo"})
    assert [command.name for command in commands] == ["custom:undo", "good"]
    assert all(sum(str(path) in problem for problem in problems) == 1 for path in bad)


def test_too_many_files_are_reported(places, put):
    for number in range(MAX_FILES + 1):
        put(f"config/commands/c{number}.md", "x")
    commands, (problem,) = find_commands(places)
    assert len(commands) == MAX_FILES and "too much" in problem


def test_other_agents_commands_are_found_under_names_that_can_be_typed(places, put):
    for name in ("repo/.cursor/commands/a.v2.md", "repo/.github/prompts/b.prompt.md", "home/.codex/prompts/c.md"):
        put(name, "Do it.")
    assert [command.name for command in find_commands(places)[0]] == ["a-v2", "b", "c"]


@pytest.mark.parametrize(
    ("body", "commands"),
    [
        ("Branch:!`git branch`, and (!`date`)", ["git branch", "date"]),
        ("```!\necho `date`\nls\n```\nThen `this`.", ["echo `date`\nls"]),
        ("Use `!` or `not`, and `vec!` or `a !` and `b`.", []),
    ],
)
def test_what_counts_as_an_inline_command(body, commands):
    assert INLINE_COMMAND.findall(body) == commands
