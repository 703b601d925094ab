"""An edit changes no other byte, whatever the file's form and whichever editor carries it."""

import os
import random
import stat

import pytest

from acp_agent.loop.tools import ToolError
from acp_agent.workspace.files.disk import write_atomically
from acp_agent.workspace.text.charsets import decode
from tests.support.file_editors import BOM, EDITORS, Desk, LossyEditor

FORMS = [
    ("utf-8", b"", "naïve 日本語 🙂 \u2028"),
    ("utf-8", BOM, "naïve"),
    ("utf-16-le", b"\xff\xfe", "naïve 🙂"),
    ("utf-16-be", b"\xfe\xff", "naïve"),
    ("latin-1", b"", "café über"),
    ("cp1252", b"", "“café” €"),
    ("cp1251", b"", "Привет, это обычный русский текст"),
    ("shift_jis", b"", "これは日本語の表示テストです"),
]
SAMPLES = {
    "crlf": b"alpha\r\nbeta\r\n",
    "bom": BOM + b"alpha\nbeta\n",
    "bom and crlf": BOM + b"alpha\r\nbeta\r\n",
    "mixed": b"alpha\nbeta\r\n",
    "latin-1": b"alpha\ncaf\xe9\nbeta\n",
    "stray byte": "alpha\nçà é\n".encode() + b"\xff\nbeta\n",
    "lone cr": b"alpha\n1%\r2%\nbeta\n",
}
each_editor = pytest.mark.parametrize("make_editor", EDITORS.values(), ids=EDITORS)


@each_editor
async def test_random_edits_leave_every_other_byte(tmp_path, make_editor):
    rng, desk = random.Random(4), Desk(tmp_path, make_editor())
    for case in range(120):
        encoding, bom, foreign = rng.choice(FORMS)
        endings = rng.choice([["\n"], ["\r\n"], ["\n", "\r\n"]])
        fillers = ["", "same", "same", "\tx = 1  ", "a\x0cb", foreign]
        head, tail = (
            "".join(rng.choice(fillers) + rng.choice(endings) for _ in range(rng.randrange(6))) for _ in range(2)
        )
        tail += rng.choice(["", "same"])
        ending = rng.choice(endings)
        old, new = rng.choice([("<a>", "<b>"), ("<a>\nsame", "<b>\n<c>\n<d>"), ("<a>\nsame\n", ""), ("<a>\nsame", "")])
        before, after = (
            bom + (head + middle.replace("\n", ending) + ending + tail).encode(encoding) for middle in (old, new)
        )
        path = desk.file(f"{case}.txt", before)
        await desk.edit(path, old, new)
        written = path.read_bytes()
        if after.endswith("\n".encode(encoding)) or make_editor is not EDITORS["unknown lossy"]:
            assert written == after, before
        else:  # from an unknown editor, a last newline passes for format on save
            assert written.startswith(after), before


async def test_an_editor_that_carries_only_utf8_is_not_asked_about_other_files(tmp_path):
    desk = Desk(tmp_path, LossyEditor())
    desk.editor.read_text = desk.editor.write_text = None
    path = desk.file("a.txt", b"caf\xe9\n")
    await desk.edit(path, "caf", "th")
    assert path.read_bytes() == b"th\xe9\n"


@pytest.mark.parametrize("editor", ["verbatim", "restoring", "unknown restoring", "unknown lossy"])
@pytest.mark.parametrize("saved", SAMPLES.values(), ids=SAMPLES)
async def test_unsaved_text_and_the_files_form_both_survive(tmp_path, editor, saved):
    desk = Desk(tmp_path, EDITORS[editor]())
    path = desk.file("a.txt", saved)
    desk.editor.type(path, "typed\n")
    typed = saved + (b"typed\r\n" if saved.endswith(b"\r\n") else b"typed\n")
    assert "typed" in await desk.read(path)
    assert await desk.files.current_bytes(path) == typed
    await desk.edit(path, "alpha", "ALPHA")
    assert path.read_bytes() == typed.replace(b"alpha", b"ALPHA")
    assert not desk.editor.buffers
    await desk.files.restore(path, typed)
    assert path.read_bytes() == typed


@each_editor
async def test_write_and_patch_keep_the_endings_of_lines_that_stay(tmp_path, make_editor):
    desk = Desk(tmp_path, make_editor())
    path = desk.file("a.txt", BOM + b"a\r\nb\nc\r\nd\n")
    await desk.read(path)
    await desk.write(path, "a\nB\nc\nd\n")
    await desk.patch("--- a/a.txt\n+++ b/a.txt\n@@\n B\n-c\n+C\n+CC\n d\n")
    assert path.read_bytes() == BOM + b"a\r\nB\nC\r\nCC\r\nd\n"


@pytest.mark.parametrize("word", ["café", "héllo → wörld", "日本語"])
@pytest.mark.parametrize("stray", [b" caf\xe9\r\n", b"\r\n" + "語".encode()[:-1]], ids=["pasted", "cut off"])
@each_editor
async def test_utf_8_with_a_stray_byte_is_read_and_written_as_utf_8(tmp_path, make_editor, word, stray):
    desk = Desk(tmp_path, make_editor())
    path = desk.file("a.txt", f"{word} old".encode() + stray)
    assert f"{word} old" in await desk.read(path)
    await desk.edit(path, f"{word} old", f"{word}\nnaïve ✓")
    assert path.read_bytes() == f"{word}\r\nnaïve ✓".encode() + stray


async def test_stray_bytes_move_with_their_lines(tmp_path):
    desk = Desk(tmp_path)
    first, second = "é à ".encode() + b"\xe9\n", "ü \ufffd ö ".encode() + b"\xff\n"
    path = desk.file("a.txt", first + second)
    await desk.read(path)
    await desk.write(path, "".join(reversed((await desk.files.read_text(path)).splitlines(keepends=True))))
    assert path.read_bytes() == second + first


async def test_a_file_with_cr_endings_keeps_them(tmp_path):
    desk = Desk(tmp_path)
    path = desk.file("a.txt", b"a\rb\r")
    await desk.edit(path, "a\nb", "a\nx\nb")
    assert path.read_bytes() == b"a\rx\rb\r"


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("latin-1", "café\n"),
        ("cp1252", "Größe — it’s “naïve”\n"),
        ("cp1251", "# Привет, это обычный русский текст в файле\nx = 1\n"),
        ("shift_jis", "// これは日本語のコメントです。表示を確認します\nint x;\n"),
        ("gb18030", "// 这是一个中文注释，用来测试文件的编码是否正确\nint x;\n"),
        ("euc_kr", "// 이것은 파일의 인코딩을 확인하는 한국어 주석입니다\nint x;\n"),
        ("shift_jis", "x = 1  # 縺れた糸をほどく\n"),  # part of it is also valid UTF-8
        ("iso8859_15", "# coding: iso-8859-15\nprice = '€'\n"),
        ("cp1252", "Le café est déjà prêt.\n"),
        ("cp1251", "x = 1\n" * 700 + "# Привет, это обычный русский текст в файле\n" + "y = 2\n" * 3000),
        ("utf-8", "a → b\n"),
        ("utf-8", "# coding: latin-1\ncafé\n"),
        ("utf-32", "wide\n"),
    ],
    ids=lambda value: value[:12],
)
def test_legacy_text_reads_as_it_was_written(encoding, text):
    data = text.encode(encoding)
    assert decode(data).text == text


def test_any_bytes_are_binary_or_come_back_the_same():
    rng = random.Random(5)
    for _ in range(300):
        start = rng.choice([b"", b"", BOM, b"\xff\xfe", b"# coding: hex\n", b"# coding: utf-16\n", b"coding=idna\n"])
        data = start + bytes(rng.choices(b"ab \n\r\xe9\xc3\xa9\x81\xff\x00"[: rng.choice([10, 11])], k=12))
        decoded = decode(data)
        assert decoded is None or decoded.charset.encode(decoded.text) == data


def test_the_start_of_a_file_may_end_inside_a_character():
    assert decode("naïve 日本".encode()[:-1], is_cut=True).text == "naïve 日"


async def test_text_that_the_encoding_cannot_hold_is_refused_before_asking(tmp_path):
    desk = Desk(tmp_path)
    desk.file("a.txt", b"caf\xe9\n")
    with pytest.raises(ToolError, match=r"cp1252, cannot hold '日'"):
        await desk.propose("edit", path="a.txt", old_text="caf", new_text="日")


@each_editor
async def test_links_and_modes_stay(tmp_path, make_editor):
    desk = Desk(tmp_path, make_editor())
    target = desk.file("run.sh", "one\n")
    target.chmod(0o750)
    (tmp_path / "soft").symlink_to("run.sh")
    await desk.edit("soft", "one", "two")
    os.link(target, tmp_path / "hard")
    await desk.edit("hard", "two", "3")
    assert desk.tree() == dict.fromkeys(["run.sh", "soft", "hard"], b"3\n")
    assert (tmp_path / "soft").is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o750


def test_a_failed_disk_write_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "a.txt"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(path, b"new")
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]
