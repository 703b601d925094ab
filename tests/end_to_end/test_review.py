import pytest

from fakes.editor import FILES, Editor, Refused
from fakes.provider import call
from tests.support.secrets import private_key

LIST, DECIDE, CHANGED = (f"_acp-agent/review/{name}" for name in ("list", "decide", "changed"))


def window(world):
    environ = world.environ(ACP_AGENT_MODE="full-access", ACP_AGENT_GATES_VERIFIER_NUDGES="0")
    world.editors.append(editor := Editor(world.project, environ))
    editor.introduce("tests", FILES, _meta={"acp-agent": {"review": True}})
    return editor.open()


def test_a_quoted_hunk_holds_no_secret_even_in_a_new_process(world):
    world.file("deep/.env", "DB_LOGIN=plain-words-4711")
    world.file("a.txt", "plain-words-4711\n")
    world.file("key.txt", private_key())
    world.model.script(call("bash", command="echo new > a.txt; sed -i 5d key.txt"), "Done.")
    window(world).prompt()
    (thread := window(world)).ask(DECIDE, decision="reject")
    thread.prompt()
    assert world.model.last.text.count("-[masked:") == 2


def test_two_windows_share_a_review_and_the_model_hears_of_decisions(world):
    path = world.file("a.txt", "one\r\n-\r\ntwo\r\n")
    first, second = window(world), window(world)
    assert second.ask(LIST) == {"files": []}
    edits = [{"old_text": "one", "new_text": "ONE"}, {"old_text": "two", "new_text": "TWO"}]
    world.model.script(call("edit", path="a.txt", edits=edits), "Done.")
    first.prompt("Shout.")
    assert first.editor.received(CHANGED)
    assert first.editor.received("fs/write_text_file")[0]["_meta"] == {"acp-agent": {"base": "one\n-\ntwo\n"}}
    second.editor.wait_until(lambda: second.editor.received(CHANGED))
    [file] = second.ask(LIST, paths=[str(path)], texts={str(path): "mine\nONE\n-\nTWO\n"}, base=True)["files"]
    one, two = file.pop("hunks")
    assert file == {"path": str(path), "status": "modified", "kind": "text", "base": "mine\none\n-\ntwo\n"}
    about = {"id": one["id"], "prompt": "Shout.", "toolCallId": first.cards[0]["toolCallId"]}
    assert one == {"line": 2, "added": "ONE\n", "removed": "one\n", **about}

    def reject_meanwhile(request):
        assert first.ask(DECIDE, decision="reject", hunks=[one["id"]], comment="Too loud.") == {"left": []}
        return call("list_dir", path=".")

    first.ask(DECIDE, decision="change", hunks=[two["id"]])
    world.model.script(reject_meanwhile, "Done.")
    first.prompt("In French.")
    heard = world.model.last.text
    assert heard.index("+TWO") < heard.index("In French.") < heard.index("+ONE") < heard.index("Too loud.")
    assert path.read_bytes() == b"one\r\n-\r\nTWO\r\n"
    for bad in ({"decision": "maybe"}, {"decision": "reject", "hunks": "all"}, {"decision": "reject", "paths": ["a"]}):
        with pytest.raises(Refused, match="must be"):
            first.ask(DECIDE, **bad)
    assert first.ask(DECIDE, decision="reject", hunks=[]) == {"left": []}
    assert [hunk["id"] for hunk in second.ask(LIST)["files"][0]["hunks"]] == [two["id"]]


def test_a_decision_reads_only_its_own_files_and_names_them(world):
    paths = {name: str(world.file(name, f"old {name}\n")) for name in ("a", "b", "c")}
    world.model.script(call("bash", command="echo new > a; echo new > b; mv c d"), "Done.")
    (thread := window(world)).prompt()
    a, b, moved = (file["hunks"][0]["id"] for file in thread.ask(LIST)["files"])
    reads = len(thread.editor.received("fs/read_text_file"))
    thread.ask(DECIDE, decision="keep", hunks=[a])
    assert {each["path"] for each in thread.editor.received("fs/read_text_file")[reads:]} == {paths["a"]}
    assert thread.editor.received(CHANGED)[-1]["paths"] == [paths["a"]]
    assert thread.ask(DECIDE, decision="reject", hunks=[moved]) == {"left": []}
    assert set(thread.editor.received(CHANGED)[-1]["paths"]) == {paths["c"], str(world.project / "d")}
    assert window(world).ask(DECIDE, decision="keep", hunks=[b]) == {"left": []}  # it has listed nothing
    assert thread.ask(LIST) == {"files": []}
