import os
from dataclasses import replace

import pytest

from acp_agent.extensions.instructions import (
    FILE_BYTES,
    TOTAL_BYTES,
    FolderInstructions,
    init_prompt,
    load_instructions,
)
from acp_agent.loop.hooks import Hooks, NextTurn
from acp_agent.loop.messages import Text, ToolResult, UserMessage
from acp_agent.loop.proposals import Deny, Location, Proposal
from acp_agent.loop.state import Context
from acp_agent.loop.tools import Action, Tool
from acp_agent.workspace.roots import Roots
from tests.support.fake_tools import Workbench, bash
from tests.support.scripted import ScriptedModel, allow_all, call, play


def test_files_come_from_the_most_general_to_the_nearest(places, put):
    put("AGENTS.md", "above the repository")
    put("config/AGENTS.md", "of the user")
    put("repo/CLAUDE.md", "of the root")
    put("repo/app/AGENTS.md", "of the cwd")
    put("repo/app/CLAUDE.md", "second choice")
    put("repo/app/sub/AGENTS.md", "below the cwd")
    loaded = load_instructions(places)
    assert loaded.text.index("of the user") < loaded.text.index("of the root") < loaded.text.index("of the cwd")
    assert not any(text in loaded.text for text in ("above the repository", "second choice", "below the cwd"))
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
    path = put("repo/AGENTS.md", "x" + "é" * FILE_BYTES)
    loaded = load_instructions(places)
    assert "é\n[Cut here." in loaded.text and len(loaded.text.encode()) < FILE_BYTES + 1000
    assert str(path) in loaded.problems[0]


def test_the_nearest_files_keep_their_room(places, put):
    for name, letter in (("config", "u"), ("repo", "r"), ("repo/app", "c")):
        put(f"{name}/AGENTS.md", letter * FILE_BYTES)
    loaded = load_instructions(places)
    assert "u" * FILE_BYTES in loaded.text and "c" * FILE_BYTES in loaded.text
    assert len(loaded.text) < TOTAL_BYTES + 1000 and len(loaded.problems) == 1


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


def test_init_passes_on_the_users_wishes():
    assert "AGENTS.md" in init_prompt() and init_prompt("In German.").endswith("\n\nIn German.")


async def work(places, *paths, context=None, policies=(), **options):
    """One run that touches each path in a turn of its own."""

    async def propose(arguments):
        async def run(_):
            return ToolResult((Text("ok"),), terminate=arguments["path"].endswith("last"))

        return Action(Proposal("touch", "read", locations=(Location(str(places.root / arguments["path"])),)), run)

    context = context or Context()
    context.tools = [Tool("touch", "", {}, propose)]
    model = ScriptedModel(*(call("touch", path=path) for path in paths))
    return await play(model, *policies, FolderInstructions(places, Roots(places.cwd)), context=context, **options)


async def test_a_subfolders_file_comes_once_even_across_runs(places, put):
    put("repo/app/AGENTS.md", "already in the prompt")
    put("repo/app/web/AGENTS.md", "web rules")
    put("repo/app/web/ui/CLAUDE.md", "ui rules")
    put("repo/lib/AGENTS.md", "lib rules")
    first = await work(places, "app/main.py", "app/web/ui/a.ts", "app/web/b.ts")
    assert [note.summary for note in first.notes] == ["Following web/AGENTS.md", "Following web/ui/CLAUDE.md"]
    assert "web rules" in first.notes[0].text
    second = await work(places, "app/web/c.ts", "lib", context=Context("", list(first.run.context.messages)))
    assert ["lib rules" in note.text for note in second.notes] == [True]


async def test_it_comes_again_after_compaction(places, put):
    class Fold(Hooks):
        async def prepare_next_turn(self, run, turn):
            return NextTurn(Context("", [UserMessage.of("summary")], run.context.tools)) if run.turns == 2 else None

    put("repo/app/web/AGENTS.md", "web rules")
    assert len((await work(places, *["app/web/a.ts"] * 3, policies=[Fold()])).notes) == 2


async def test_it_never_costs_a_request(places, put):
    put("repo/app/web/AGENTS.md", "web rules")
    played = await work(places, "app/web/last")
    assert not played.notes and len(played.run.stream.requests) == 1


async def test_dependencies_other_projects_and_denied_places_bring_nothing(places, put, tmp_path):
    async def deny_private(call, proposal):
        return Deny("no") if "private" in call.arguments["path"] else await allow_all(call, proposal)

    for folder in ("repo/app/node_modules/x", "other", "repo/private"):
        put(f"{folder}/AGENTS.md", "rules")
    played = await work(places, "app/node_modules/x/a.js", str(tmp_path / "other/a"), "private/a", permit=deny_private)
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
    policy = FolderInstructions(places, Roots(places.cwd))
    played = await play(ScriptedModel(bash(command)), policy, tools=Workbench().tools)
    assert bool(played.notes) == is_given
