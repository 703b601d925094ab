"""What each editor is shown before it is asked, and what its answers mean."""

from functools import partial

import pytest

from fakes.provider import call

VS_CODE, NEOVIM = "vscode-acp-client", "CodeCompanion.nvim+acp-agent"
NO_DIFF_VIEW = f'[clients."{VS_CODE}"]\ndiff_command = ""\n'
EDIT = call("edit", path="a.txt", old_text="one", new_text="ONE")
PATCH = call("apply_patch", patch="*** Begin Patch\n*** Add File: b\n+first\n*** Add File: c\n+second\n*** End Patch")


@pytest.fixture
def ask(world, open_thread):
    return partial(requests_of, world, open_thread)


def requests_of(world, open_thread, client, *steps):
    """For each request, its card, its options and the text that the chat gained before it."""
    world.file("a.txt", "one\n")
    world.model.script(*steps)
    session, seen, said = open_thread(NO_DIFF_VIEW, client=client), [], []

    def decide(params):
        said.append(session.said.removeprefix("".join(said)))
        seen.append((params["toolCall"], [option["optionId"] for option in params["options"]], said[-1]))
        return "allow"

    session.editor.choice = decide
    session.prompt()
    return seen


def test_an_unknown_editor_gets_it_all_in_the_request(ask):
    [(card, options, said)] = ask("new-editor", PATCH)
    assert [item["newText"] for item in card["content"]] == ["first\n", "second\n"]
    assert options == ["allow", "review_hunks", "always", "reject"]
    assert not said


def test_vs_code_gets_diffs_and_long_commands_in_the_chat(ask):
    long = f"touch {'x' * 80} && touch hidden"
    edit, short, cut = ask(VS_CODE, EDIT, call("bash", command="touch short"), call("bash", command=long))
    assert edit[0]["title"] == "Edit a.txt (+1 -1)"
    assert "```diff\n" in edit[2] and "-one\n+ONE\n```" in edit[2]
    assert "touch short" in short[0]["title"] and "touch short" not in short[2]
    assert f"```sh\n{long}\n```" in cut[2]


def test_of_a_very_long_line_the_chat_gets_each_change_and_a_diff_view_gets_it_all(world, ask, open_thread):
    filler = "call(a, b); " * 4000
    line = f"{filler}first(cat); {filler}second(cat); {filler}"
    world.file("long.js", f"{filler}\n{line}\n")
    [(_, _, said)] = ask(VS_CODE, call("edit", path="long.js", old_text="cat", new_text="dog", replace_all=True))
    assert len(said) < 1000 and all(f"{name}({pet})" in said for name in ("first", "second") for pet in ("cat", "dog"))
    world.model.script(call("edit", path="long.js", old_text="first(dog)", new_text="first(fox)"))
    session = open_thread(client="zed")
    session.prompt()
    assert session.cards[-1]["content"][0]["newText"] == (world.project / "long.js").read_text()
    diff = session.answer_to("/diff")
    assert len(diff) < 1000 and "first(fox)" in diff


def test_a_title_that_is_shown_as_plain_text_has_no_markup(ask):
    [(card, _, _)] = ask(VS_CODE, call("write", path="__init__.py", content="x = 1\n"))
    assert card["title"].endswith(" __init__.py (+1 -0)")


def test_codecompanion_shows_one_diff_itself_and_gets_several_in_the_chat(ask):
    deletion = call("apply_patch", patch="*** Begin Patch\n*** Delete File: a.txt\n*** End Patch")
    edit, patch, delete = ask(NEOVIM, EDIT, PATCH, deletion)
    assert edit[0]["content"][0]["newText"] == "ONE\n" and not edit[2]
    assert patch[0]["content"] == [] and "+first" in patch[2] and "+second" in patch[2]
    assert patch[1] == ["allow", "always", "reject"]
    assert delete[0]["content"] == [] and "+++ /dev/null" in delete[2]


def test_codecompanion_is_told_the_reason_and_the_scope_that_it_would_hide(world, ask):
    outside = call("write", path=str(world.project.parent / "outside.txt"), content="x\n")
    write, command = ask(NEOVIM, outside, call("bash", command="touch b"))
    assert "outside the project" in write[2]
    assert "Always allow" in command[2] and "touch" in command[2]


@pytest.mark.parametrize(
    ("answer", "stop_reason"),
    [
        (lambda _: {"outcome": {"outcome": "cancelled"}}, "cancelled"),
        (lambda _: {"outcome": {"outcome": "selected", "optionId": "review_hunks"}}, "end_turn"),
        (lambda _: {"outcome": {"optionId": "allow"}}, "end_turn"),
        (lambda _: None, "end_turn"),
        (lambda _: 1 / 0, "end_turn"),
    ],
    ids=["dismissed", "not offered", "not selected", "null", "error"],
)
def test_only_a_clear_yes_is_a_yes(world, open_thread, answer, stop_reason):
    path = world.file("a.txt", "one\n")
    world.model.script(EDIT)
    session = open_thread()
    session.editor.answers["session/request_permission"] = answer
    assert session.prompt() == stop_reason
    assert path.read_text() == "one\n"


def test_zed_gets_the_whole_command_as_the_title_and_the_reason_as_paragraph(ask):
    command = "touch first\ntouch ../outside"
    [(card, _, said)] = ask("zed", call("bash", command=command))
    assert card["title"] == command
    [reason] = card["content"]
    assert "outside the project" in reason["content"]["text"] and not said


def test_zed_is_told_which_diff_is_which(ask):
    patch = "*** Begin Patch\n*** Delete File: a.txt\n*** Add File: b\n+new\n*** End Patch"
    [(card, _, _)] = ask("zed", call("apply_patch", patch=patch))
    *diffs, legend = card["content"]
    assert [diff["newText"] for diff in diffs] == ["", "new\n"]
    assert legend["content"]["text"] == "From the top: **delete** a.txt, create b."


def test_where_a_stray_enter_takes_the_first_option_it_approves_nothing_and_drops_no_plan(world, open_thread):
    world.model.script(call("bash", command="touch made"), "Findings.", "1. Do it")
    session = open_thread(client=VS_CODE)
    session.editor.choice = lambda request: request["options"][0]["optionId"]
    session.prompt()
    session.prompt("/plan --confirm do it")
    session.prompt("/plan")
    assert len(session.permission_requests) == len(world.model.requests) == 3
    assert not (world.project / "made").exists()


def test_each_answer_to_a_plan_has_a_kind_that_codecompanion_shows(world, open_thread):
    world.model.script("Findings.", "1. Do it")
    session = open_thread(client="CodeCompanion.nvim")
    assert '"Always" here means: Edit' in session.answer_to("/plan --confirm do it")
    kinds = {option["optionId"]: option["kind"] for option in session.permission_requests[0]["options"]}
    assert kinds == {"approve": "allow_once", "cancel": "reject_once", "edit": "allow_always"}
