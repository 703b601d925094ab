import os
from dataclasses import replace

import pytest

from acp_agent.extensions.folders import Unused
from acp_agent.extensions.instructions import MAX_FILE_BYTES, MAX_TOTAL_BYTES, InstructionNotes, load_instructions
from acp_agent.loop.hooks import Context, Hooks, NextTurn
from acp_agent.loop.messages import Text, ToolResult, UserMessage
from acp_agent.loop.proposals import Deny, Location, Proposal
from acp_agent.loop.tools import Action, Tool
from acp_agent.workspace.roots import Roots
from tests.support.fake_tools import Workbench, bash
from tests.support.scripted import ScriptedModel, allow_all, call, play


def test_files_come_from_the_most_general_to_the_nearest(places, put):
    put("AGENTS.md", "above the repository")
    put("config/AGENTS.md", "of the user")
    put("repo/CLAUDE.md", "of the root")
    put("repo/app/AGENTS.md", "of the cwd")
    put("repo/app/sub/AGENTS.md", "below the cwd")
    loaded = load_instructions(places)
    assert loaded.text.index("of the user") < loaded.text.index("of the root") < loaded.text.index("of the cwd")
    assert not any(text in loaded.text for text in ("above the repository", "below the cwd"))
    assert not loaded.problems


def test_no_files_add_nothing(places, put):
    put("repo/AGENTS.md", " \n")
    assert load_instructions(places).text == ""


def test_a_repository_of_dotfiles_is_not_the_project(places, put):
    put("home/.git/HEAD")
    put("home/AGENTS.md", "about dotfiles")
    cwd = put("home/download/AGENTS.md", "about the download").parent
    text = load_instructions(replace(places, cwd=cwd)).text
    assert "about the download" in text and "about dotfiles" not in text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_windows_forms_are_read(places, put, encoding):
    put("repo/AGENTS.md", "Café first.\r\nThen tea.\r\n".encode(encoding))
    assert ">\nCafé first.\nThen tea.\n<" in load_instructions(places).text


def test_a_long_file_is_cut_between_characters_and_says_so(places, put):
    path = put("repo/AGENTS.md", "x" + "é" * MAX_FILE_BYTES)
    loaded = load_instructions(places)
    assert "é\n[Cut here." in loaded.text and len(loaded.text.encode()) < MAX_FILE_BYTES + 1000
    assert str(path) in loaded.problems[0]


def test_the_nearest_files_keep_their_room(places, put):
    for name, letter in (("config", "u"), ("repo", "r"), ("repo/app", "c")):
        put(f"{name}/AGENTS.md", letter * MAX_FILE_BYTES)
    loaded = load_instructions(places)
    assert "u" * MAX_FILE_BYTES in loaded.text and "c" * MAX_FILE_BYTES in loaded.text
    assert len(loaded.text) < MAX_TOTAL_BYTES + 1000 and len(loaded.problems) == 1


@pytest.mark.parametrize(
    ("target", "trusted", "is_read"),
    [
        ("repo/docs/rules.md", False, True),
        ("elsewhere/notes.md", False, False),
        ("elsewhere/notes.md", True, True),
        ("repo/.env", True, False),
        ("repo/.git/config", False, False),
    ],
)
def test_where_a_link_may_lead(places, put, target, trusted, is_read):
    put(target, "linked text")
    put("repo/AGENTS.md", link=target)
    loaded = load_instructions(replace(places, trusted=trusted))
    assert ("linked text" in loaded.text) == is_read == (not loaded.problems)


def test_the_users_own_file_may_be_a_link_and_is_given_once(places, put):
    put("repo/AGENTS.md", "shared text")
    put("config/AGENTS.md", link="repo/AGENTS.md")
    assert load_instructions(places).text.count("shared text") == 1


def test_a_pipe_a_binary_and_a_broken_link_are_named(places, put):
    os.mkfifo(places.root / "pipe")
    put("repo/AGENTS.md", link="repo/pipe")
    put("repo/app/AGENTS.md", b"\x00\x01")
    put("config/AGENTS.md", link="gone")
    loaded = load_instructions(places)
    assert loaded.text == "" and len(loaded.problems) == 3


@pytest.mark.parametrize(
    "name", [".claude/CLAUDE.md", "CLAUDE.local.md", ".claude/rules/a/b.md", "agents.md", "Claude.MD", "CLAUDE.md"]
)
def test_claude_codes_files_join_agents_md_in_any_case(places, put, name):
    put("repo/AGENTS.md", "Be brief.")
    put(f"repo/{name}", "Answer in Welsh.")
    text = load_instructions(places).text
    assert "Be brief." in text and "Answer in Welsh." in text


def test_an_override_replaces_agents_md_and_says_so(places, put):
    put("repo/AGENTS.md", "Be brief.")
    put("repo/AGENTS.override.md", "Be long.")
    loaded = load_instructions(places)
    assert "Be long." in loaded.text and "Be brief." not in loaded.text and isinstance(loaded.problems[0], Unused)


@pytest.mark.parametrize(
    "name",
    [
        ".github/copilot-instructions.md",
        ".github/instructions/a.instructions.md",
        ".cursor/rules/a.mdc",
        ".cursorrules",
        ".rules",
    ],
)
def test_other_agents_files_are_used_only_without_a_main_file(places, put, name):
    put(f"repo/{name}", "Answer in Welsh.")
    assert "Answer in Welsh." in load_instructions(places).text
    put("repo/app/CLAUDE.md", "Be brief.")
    loaded = load_instructions(places)
    assert "Welsh" not in loaded.text and name.partition("/a.")[0] in loaded.problems[0]


def test_imports_nest_and_no_text_is_sent_twice(places, put):
    put("repo/AGENTS.md", "Shared rule.")
    put("repo/app/AGENTS.md", "Shared rule.")
    put("repo/CLAUDE.md", "@AGENTS.md\nSee @docs/a.md, ask @sam, mail a@b.md, and use @types/node. `@docs/code.md`")
    put("repo/docs/a.md", "First. @b.md")
    put("repo/docs/b.md", "Second. @../CLAUDE.md")
    put("repo/docs/code.md", "In a code span.")
    loaded = load_instructions(places)
    assert [loaded.text.count(each) for each in ("Shared rule.", "First.", "Second.", "In a code span.")] == [
        1,
        1,
        1,
        0,
    ]
    assert not loaded.problems


@pytest.mark.parametrize(
    ("name", "reason"),
    [("../outside.md", "outside"), (".env", "secrets"), ("private/a.md", "denies"), ("gone.md", "no such file")],
)
def test_an_import_that_cannot_be_used_is_named(places, put, name, reason):
    for each in ("outside.md", "repo/.env", "repo/private/a.md"):
        put(each, "Canary.")
    put("repo/CLAUDE.md", f"@{name}")
    loaded = load_instructions(replace(places, trusted=True, is_denied=lambda path: "private" in path.parts[-2:]))
    assert "Canary." not in loaded.text and reason in loaded.problems[0]


def test_a_link_to_a_denied_file_is_not_followed(places, put):
    put("repo/private/plan.txt", "Canary.")
    put("repo/AGENTS.md", link="repo/private/plan.txt")
    assert load_instructions(replace(places, is_denied=lambda path: path.name == "plan.txt")).text == ""


def test_a_cursor_rule_on_request_is_only_listed(places, put):
    put("repo/.cursor/rules/db.mdc", "---\ndescription: Migrations\nglobs:\nalwaysApply: false\n---\nThe long body.")
    text = load_instructions(places).text
    assert "Migrations" in text and "db.mdc" in text and "The long body." not in text


async def work(places, *paths, context=None, policies=(), **options):
    """One run that touches each path in a turn of its own."""

    async def propose(arguments):
        async def run(_):
            return ToolResult((Text("ok"),), terminate=arguments["path"].endswith("last"))

        return Action(Proposal("touch", "read", locations=(Location(str(places.root / arguments["path"])),)), run)

    context = context or Context(load_instructions(places).text)
    context.tools = [Tool("touch", "", {}, propose)]
    model = ScriptedModel(*(call("touch", path=path) for path in paths))
    return await play(
        model,
        *policies,
        InstructionNotes(load_instructions(places), places, Roots(places.cwd)),
        context=context,
        **options,
    )


async def test_a_subfolders_file_comes_once_even_across_runs(places, put):
    put("repo/app/AGENTS.md", "already in the prompt")
    put("repo/app/web/AGENTS.md", "web rules")
    put("repo/app/web/ui/CLAUDE.md", "ui rules")
    put("repo/lib/AGENTS.md", "lib rules")
    first = await work(places, "app/main.py", "app/web/ui/a.ts", "app/web/b.ts")
    assert [note.summary for note in first.notes] == ["Following web/AGENTS.md", "Following web/ui/CLAUDE.md"]
    assert "web rules" in first.notes[0].text
    second = await work(
        places, "app/web/c.ts", "lib", context=Context(first.run.context.system, list(first.run.context.messages))
    )
    assert ["lib rules" in note.text for note in second.notes] == [True]


@pytest.mark.parametrize(
    ("name", "field"),
    [
        (".claude/rules/a.md", 'paths:\n  - "lib/**"\n  - "app/**/*.{ts,tsx}"'),
        (".claude/rules/a.md", 'paths: ["lib/**", "app/web/"]'),
        (".cursor/rules/a.mdc", "globs: *.css,*.tsx\nalwaysApply: false"),
        (".github/instructions/a.instructions.md", "applyTo: '**/*.css, **/*.tsx'"),
    ],
)
async def test_a_rule_that_names_paths_comes_when_one_is_touched(places, put, name, field):
    put(f"repo/{name}", f"---\n{field}\n---\nUse hooks.")
    assert load_instructions(places).text == "" and not (await work(places, "app/main.py")).notes
    (note,) = (await work(places, "app/web/a.tsx", "app/web/b.tsx")).notes
    assert "Use hooks." in note.text


async def test_a_changed_or_removed_file_is_told_once(places, put):
    path = put("repo/AGENTS.md", "Deploy from blue.")
    context = Context(load_instructions(places).text)
    for text, told in (("Open a ticket.", "Open a ticket."), ("", "no longer applies"), ("Back.", "Back.")):
        path.write_text(text)
        (note,) = (await work(places, context=context)).notes
        assert told in note.text and not (await work(places, context=context)).notes


async def test_it_comes_again_after_compaction(places, put):
    class Compact(Hooks):
        async def prepare_next_turn(self, run, turn):
            return NextTurn(Context("", [UserMessage.of("summary")], run.context.tools)) if run.turns == 2 else None

    put("repo/app/web/AGENTS.md", "web rules")
    assert len((await work(places, *["app/web/a.ts"] * 3, policies=[Compact()])).notes) == 2


async def test_it_never_costs_a_request(places, put):
    put("repo/app/web/AGENTS.md", "web rules")
    played = await work(places, "app/web/last")
    assert not played.notes and len(played.run.stream.requests) == 1


async def test_dependencies_other_projects_and_denied_places_bring_nothing(places, put, tmp_path):
    async def deny_private(call, proposal):
        return Deny("no") if "private" in call.arguments["path"] else await allow_all(call, proposal)

    for folder in ("repo/app/node_modules/x", "repo/app/Pods/x", "other", "repo/private"):
        put(f"{folder}/AGENTS.md", "rules")
    paths = ("app/node_modules/x/a.js", "app/Pods/x/a.m", str(tmp_path / "other/a"), "private/a")
    played = await work(places, *paths, permit=deny_private)
    assert not played.notes


async def test_a_subfolders_link_to_a_secret_is_named_once(places, put):
    put("repo/.env", "TOKEN=1")
    put("repo/app/web/AGENTS.md", link="repo/.env")
    (note,) = (await work(places, "app/web/a.ts", "app/web/b.ts")).notes
    assert "TOKEN" not in note.text and "secrets" in note.summary


@pytest.mark.parametrize(
    ("command", "is_given"),
    [("cd web && make", True), ("pytest web/test_a.py", True), ("cd .. && ls app/web", True), ("echo web", False)],
)
async def test_a_command_works_in_a_folder_too(places, put, command, is_given):
    put("repo/app/web/AGENTS.md", "web rules")
    policy = InstructionNotes(load_instructions(places), places, Roots(places.cwd))
    played = await play(ScriptedModel(bash(command)), policy, tools=Workbench(roots=Roots(places.cwd)).tools)
    assert bool(played.notes) == is_given


@pytest.mark.parametrize(
    ("text", "is_imported"),
    [
        ("````\n```\n@a.md\n```\n````", False),
        ("- Item\n\t```\n\t@a.md\n\t```", False),
        ("``@a.md``", False),
        ("<!--\n@a.md\n-->", False),
        ("```make``` builds.\n@a.md", True),
        ("```\ncode\n```\n@a.md", True),
        ("[@a.md](a.md)", True),
        ('See "@a.md".', True),
    ],
)
def test_code_and_comments_import_nothing(places, put, text, is_imported):
    put("repo/CLAUDE.md", text)
    put("repo/a.md", "Canary.")
    assert ("Canary." in load_instructions(places).text) == is_imported


def test_a_file_that_a_path_rule_imports_can_also_hold_everywhere(places, put):
    put("repo/.claude/rules/a.md", "---\npaths: lib/**\n---\n@../../shared.md")
    put("repo/.claude/rules/b.md", "Always: @../../shared.md")
    put("repo/shared.md", "Canary.")
    assert "Canary." in load_instructions(places).text


def test_an_empty_override_replaces_nothing_and_folders_may_have_any_case(places, put):
    put("repo/AGENTS.override.md", "\n")
    put("repo/AGENTS.md", "Be brief.")
    put("repo/.Claude/Rules/a/b/c/d/e.md", "Be kind.")
    put(f"repo/.Claude/Rules/{'x/' * 10}deep.md", "Too deep.")
    loaded = load_instructions(places)
    assert "Be brief." in loaded.text and "Be kind." in loaded.text and "folders deep" in loaded.problems[0]


def test_only_a_file_that_is_really_left_out_is_named(places, put):
    put("repo/AGENTS.md", "Be brief. @.cursor/rules/a.mdc")
    put("repo/.cursor/rules/a.mdc", "---\nalwaysApply: true\n---\nImported.")
    put("repo/.github/copilot-instructions.md", link="repo/AGENTS.md")
    codex = put("home/.codex/AGENTS.md", "For Codex.")
    loaded = load_instructions(places)
    assert "For Codex." in loaded.text and not loaded.problems
    put("home/.claude/CLAUDE.md", "For Claude Code.")
    loaded = load_instructions(places)
    assert "For Codex." not in loaded.text and str(codex) in loaded.problems[0]


@pytest.mark.parametrize(
    ("paths", "name", "applies"),
    [
        ("app/web", "app/web/a.ts", True),
        ("app/[id]/*.ts", "app/[id]/a.ts", True),
        ('["**/*.ts", "!**/*.test.ts"]', "app/a.ts", True),
        ('["**/*.ts", "!**/*.test.ts"]', "app/a.test.ts", False),
        ('"!docs/**"', "app/a.ts", True),
        ("|\n  lib/**\n  app/**", "app/a.ts", True),
    ],
)
def test_patterns_are_read_as_in_gitignore(places, put, paths, name, applies):
    put("repo/.claude/rules/a.md", f"---\npaths: {paths}\n---\nUse hooks.")
    assert load_instructions(places).scoped[0].applies_to(places.root / name) == applies


async def test_a_subfolders_cursor_rules_come_too(places, put):
    put("repo/app/web/.cursor/rules/a.mdc", "---\nglobs: null\nalwaysApply: true\n---\nUse hooks.")
    (note,) = (await work(places, "app/web/a.ts")).notes
    assert "Use hooks." in note.text


async def test_a_file_with_tags_like_ours_is_not_taken_for_changed(places, put):
    put("repo/AGENTS.md", "<instructions>\nBe brief.\n</instructions>\nBe kind.")
    assert not (await work(places)).notes


@pytest.mark.parametrize(
    ("name", "head"), [("app/web/AGENTS.md", ""), (".claude/rules/a.md", "---\npaths: app/web/**\n---\n")]
)
async def test_a_file_that_came_later_is_told_of_when_it_changes_or_goes(places, put, name, head):
    path, context = put(f"repo/{name}", f"{head}Deploy from blue."), Context()
    await work(places, "app/web/a.ts", context=context)
    path.write_text(f"{head}Open a ticket.")
    (changed,) = (await work(places, context=context)).notes
    path.unlink()
    (removed,) = (await work(places, context=context)).notes
    assert "Open a ticket." in changed.text and "no longer applies" in removed.text
    assert not (await work(places, context=context)).notes


async def test_a_mention_brings_the_rules_for_its_path(places, put):
    put("repo/.claude/rules/a.md", "---\npaths: app/web/**\n---\nUse hooks.")
    played = await work(places, prompt=f'Explain <mention path="{places.cwd}/web/a.ts">\na\n</mention>')
    assert "Use hooks." in played.run.stream.requests[0].messages[-1].text
