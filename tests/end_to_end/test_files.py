"""The file tools as a session wires them."""

from fakes.provider import call


def test_every_built_in_tool_refuses_an_unknown_argument_also_without_repair(world, open_thread):
    thread = open_thread("[guards]\nrepair = false\nfailures = false")
    thread.prompt()
    names = list(world.model.last.tools)
    world.model.script(*(call(name, dry_run=True) for name in names), call("list_dir", description="Look around"))
    thread.prompt()
    *refused, listed = world.model.last.results
    assert len(refused) == len(names) > 10 and all("no argument `dry_run`" in result for result in refused)
    assert "Invalid" not in listed


def test_a_rename_is_one_diff_in_the_permission_request(world, open_thread):
    text = "".join(f"line {n}\n" for n in range(20))
    world.file("old.txt", text)
    patch = "*** Begin Patch\n*** Update File: old.txt\n*** Move to: new.txt\n@@\n-line 3\n+three\n*** End Patch"
    world.model.script(call("apply_patch", patch=patch))
    thread = open_thread()
    thread.prompt()
    card = thread.permission_requests[0]["toolCall"]
    [diff] = [item for item in card["content"] if item["type"] == "diff"]
    assert card["title"] == "Move old.txt to new.txt"
    assert (diff["oldText"], diff["newText"]) == (text, text.replace("line 3", "three"))
