"""The states that the homes in tests/released lack."""

import hashlib
import json
import zlib

import pytest


def write_old_record(project, steps, markers):
    """`steps` are pairs of a kind, and the texts of `a` before and after."""
    store, lines = project.history.store, [{"format": 2, "label": "Old", "time": 1.0}]
    for kind, *texts in steps:
        versions = []
        for text in texts:
            blob = hashlib.sha1(data := b"blob %d\0%b" % (len(text), text)).hexdigest()
            (file := store.folder / "git/objects" / blob[:2] / blob[2:]).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(zlib.compress(data))
            versions.append([blob, 0o644, False])
        risk = {"risk": "why"} if "held back" in markers else {}
        lines.append([kind, *[str(project.dir / "a")] * 2, *versions, {"time": 1.0, "command": True, **risk}])
    (folder := store.session_folder("one")).mkdir(parents=True)
    (folder / "1.jsonl").write_text("\n".join(map(json.dumps, [*lines, *([marker] for marker in markers)])))


DONE, UNDONE = [("step", b"one", b"two")], [("step", b"one", b"two"), ("reverted", b"two", b"one")]


@pytest.mark.parametrize(
    ("steps", "markers", "now", "action", "expected"),
    [
        (DONE, ["command"], "two", "undo", "one"),
        (UNDONE, [], "one", "redo", "two"),
        (UNDONE, ["undone"], "one", "redo", "two"),
        (UNDONE, ["undone", "redoing"], "one", "redo", "two"),
        (UNDONE, ["undone", "redoing", "redone"], "two", "undo", "one"),
        (UNDONE, ["undone", "final"], "one", "redo", "one"),
        (DONE, ["undone", "held back"], "two", "undo", "two"),
        (DONE, ["undone", "held back"], "two", "force", "one"),
    ],
)
async def test_an_old_record_keeps_its_state(project, steps, markers, now, action, expected):
    write_old_record(project, steps, markers)
    project.put("a", now)
    await (project.undoer.redo() if action == "redo" else project.undoer.undo(force=action == "force"))
    assert project.text("a") == expected and not (project.history.store.folder / "git").exists()


async def test_what_an_old_undo_replaced_can_be_restored(project):
    write_old_record(project, UNDONE, ["undone", "final"])
    project.open("two", cwd=project.home)
    assert not await project.kept()
    project.open()
    assert await project.kept() == {"a": [b"two"]}


async def test_a_damaged_old_content_is_reported(project):
    write_old_record(project, DONE, [])
    for file in project.data.glob("checkpoints/git/objects/*/*"):
        file.write_bytes(b"rubbish")
    project.put("a", "two")
    assert "missing or damaged" in project.left(await project.undo())["a"] and project.text("a") == "two"


async def test_a_record_of_the_unreleased_format_changes_nothing(project):
    path, store = str(project.put("a", "two")), project.history.store
    step = ["step", 1.0, path, path, *([store.put(text), 0o644, False] for text in (b"one", b"two")), {}]
    (folder := store.session_folder("one")).mkdir(parents=True)
    lines = [{"format": 3, "label": "Old", "time": 1.0}, step, ["picked"]]
    (folder / "1.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert await project.undoer.redo() is None and await project.undo() is None
    await project.run("echo three > a")
    await project.undo()
    assert project.text("a") == "two" and not project.said
