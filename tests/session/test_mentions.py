import base64
import os

import pytest

from acp_agent.image_types import MAX_IMAGE_BYTES
from acp_agent.loop.messages import Image, Text, text_of
from acp_agent.session.base import BadInput
from acp_agent.session.mentions import (
    MAX_FOLDER_ENTRIES,
    MAX_MENTION_BYTES,
    MAX_TOTAL_BYTES,
    MentionTarget,
    parse_uri,
    user_content,
)
from acp_agent.workspace.files import reader
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.roots import Roots

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
LINES = "".join(f"line {number}\n" for number in range(1, 40))


def link(uri):
    return {"type": "resource_link", "name": "a name", "uri": uri}


def embedded(uri, **fields):
    return {"type": "resource", "resource": {"uri": uri, **fields}}


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.fixture
def convert(tmp_path):
    async def convert(*blocks):
        return await user_content(list(blocks), Files(Roots(tmp_path)), lambda path: "denied" not in path.name)

    return convert


@pytest.mark.parametrize(
    ("uri", "path", "lines"),
    [
        ("file:///a%20b/caf%C3%A9.py#L10:12", "/a b/café.py", (10, 12)),
        ("file://localhost/a.py#L12-L10", "/a.py", (10, 12)),
        ("file:/a%23L1.py#L7", "/a#L1.py", (7, 7)),
        ("file:///a.py#L0C2-L3C9", "/a.py", (1, 3)),
        ("zed:///agent/selection?path=%2Fa+b.py#L1:2", "/a b.py", (1, 2)),
        ("file://src/a.py#intro", "src/a.py", None),
        ("src/a.py", "src/a.py", None),
    ],
)
def test_uris(uri, path, lines):
    target = parse_uri(uri, windows=False)
    assert (target.paths[0], target.lines) == (path, lines)


@pytest.mark.parametrize(
    ("uri", "path"),
    [
        ("file:///c%3A/My%20Code/a.py", r"C:\My Code\a.py"),
        ("file://C:\\code\\a.py", r"C:\code\a.py"),
        ("file://server/share/a.py", r"\\server\share\a.py"),
        ("file:////server/share/a.py", r"\\server\share\a.py"),
        ("C:\\code\\a.py", r"C:\code\a.py"),
    ],
)
def test_windows_uris(uri, path):
    assert parse_uri(uri, windows=True).paths[0] == path


def test_what_is_no_file():
    assert parse_uri("zed:///agent/untitled-buffer#L1:2") == MentionTarget((), (1, 2))
    assert parse_uri("https://a.example/a.py") == MentionTarget(())


async def test_a_range_gives_the_decoded_path_and_only_its_lines(convert, tmp_path):
    path = tmp_path / "my café.py"
    path.write_text(LINES)
    typed, mention = await convert({"type": "text", "text": "Explain"}, link(f"{path.as_uri()}?symbol=f#L10-L12"))
    assert typed == Text("Explain") and f'path="{path}" lines="10-12" symbol="f"' in mention.text
    assert [number for number in range(1, 40) if f"line {number}\n" in mention.text] == [10, 11, 12]
    assert "past the end" in text_of(await convert(link(f"{path.as_uri()}#L99")))


async def test_a_path_that_was_not_encoded_is_found(convert, tmp_path):
    (tmp_path / "C# 100%25?.md").write_text("found")
    assert "found" in text_of(await convert(link(f"file://{tmp_path}/C# 100%25?.md")))


async def test_embedded_text_is_taken_as_sent(convert, tmp_path):
    (tmp_path / "a.py").write_text(LINES)
    selection, thread = (
        embedded(f"{tmp_path.as_uri()}/a.py#L2:2", text="unsaved"),
        embedded("zed:///t?name=A%20B", text="hi"),
    )
    text = text_of(await convert(selection, thread))
    assert "unsaved" in text and "line 2" not in text and 'uri="zed:///t?name=A B">\nhi\n' in text


async def test_folders_are_listed_within_bounds(convert, tmp_path):
    (tmp_path / "a").mkdir()
    for name in ("denied.txt", *(f"f{number:03}" for number in range(MAX_FOLDER_ENTRIES))):
        (tmp_path / name).touch()
    text = text_of(await convert(link(f"{tmp_path.as_uri()}/")))
    assert "\na/\nf000\n" in text and "`list_dir`" in text and "f199" not in text and "denied.txt" not in text


async def test_what_cannot_be_given_is_named(convert, tmp_path):
    (tmp_path / "a.bin").write_bytes(b"\0\1\2")
    (tmp_path / "denied.txt").write_text("hush")
    os.mkfifo(tmp_path / "pipe")
    expected = {
        "binary file of 3 bytes": link("a.bin"),
        "does not exist": link("gone.txt"),
        "Cannot read pipe": link("pipe"),
        "deny": link("denied.txt"),
        "rules deny": embedded("denied.txt", text="hush"),
        "https://a.example/a%2Fb": link("https://a.example/a%2Fb"),
        "was not sent": link("file:///a%00b\0"),
        "audio": {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        "Binary data of 4 bytes": embedded("a.pdf", blob=encoded(b"%PDF"), mimeType="application/pdf"),
        "the limit is": {"type": "image", "data": encoded(PNG + bytes(MAX_IMAGE_BYTES)), "mimeType": "image/png"},
    }
    for words, content in zip(expected, await convert(*expected.values()), strict=True):
        assert words in content.text and "hush" not in content.text


async def test_images_and_blobs_in_every_form(convert, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    content = await convert(
        {"type": "image", "data": f"data:image/png;base64,{encoded(PNG)}\n", "mimeType": "image/jpg"},
        {"type": "image", "data": "", "mimeType": "image/png", "uri": "a.png"},
        link("a.png"),
        embedded("x:y", blob=encoded(PNG)),
        embedded("notes.txt", blob=encoded("café".encode("utf-16"))),
    )
    assert content.count(Image(encoded(PNG), "image/png")) == 4 and "\ncafé\n" in content[-1].text


@pytest.mark.parametrize("held_whole", [True, False])
async def test_a_long_file_is_capped_and_says_how_to_go_on(convert, tmp_path, monkeypatch, held_whole):
    if not held_whole:
        monkeypatch.setattr(reader, "MAX_FILE_BYTES", 1000)
    (tmp_path / "big.log").write_text(LINES * 1000)
    (mention,) = await convert(link("big.log"))
    assert len(mention.text) < MAX_MENTION_BYTES + 200 and "For more: offset=" in mention.text


async def test_a_huge_file_is_not_scanned_for_the_end_of_a_line(convert, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_FILE_BYTES", 1000)
    (tmp_path / "dump.sql").write_text(f"first\n{'1,' * 2_000_000}\nthird\n")
    files, scanned = Files(Roots(tmp_path)), []
    monkeypatch.setattr(files.masker, "mask", lambda piece: scanned.append(len(piece)) or piece)
    (mention,) = await user_content([link("dump.sql")], files, lambda _: True)
    assert "1\tfirst\n2\t1,1," in mention.text and "For more: offset=3" in mention.text and sum(scanned) < 1_200_000
    assert "\n3\tthird\n" in text_of(await convert(link("dump.sql#L3")))


async def test_mentions_share_one_bound_but_typed_text_has_none(convert):
    typed = {"type": "text", "text": "x" * MAX_TOTAL_BYTES * 2}
    *mentions, last = await convert(*[embedded("a.log#L101:99999", text="123456789\n" * 9999)] * 10, typed)
    assert len(text_of(mentions)) < MAX_TOTAL_BYTES + 10_000 and last.text == typed["text"]
    assert f"offset={101 + MAX_MENTION_BYTES // 10}." in mentions[0].text


@pytest.mark.parametrize(
    ("block", "reason"),
    [
        ("words", "needs a `type`"),
        ({"type": "video"}, "needs a `type`"),
        ({"type": "text", "text": 3}, "as strings"),
        ({"type": "resource_link"}, "fields"),
        (embedded("a"), "fields"),
        ({"type": "image", "data": "???", "mimeType": "image/png"}, "not base64"),
    ],
)
async def test_a_malformed_block_says_which_and_why(convert, block, reason):
    with pytest.raises(BadInput, match=f"Block 2 .*{reason}"):
        await convert({"type": "text", "text": "fine"}, block)
