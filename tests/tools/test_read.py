import base64
import os
import re

import pytest

from acp_agent.loop.tools import ToolError
from acp_agent.workspace.files import reader
from tests.support.file_editors import Desk
from tests.support.scripted import use

LIMIT = 5000


@pytest.fixture(params=["held whole", "streamed"])
def desk(tmp_path, request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(reader, "MAX_FILE_BYTES", 1)
    return Desk(tmp_path, limit=LIMIT)


async def test_lines_are_numbered_as_editors_do(desk):
    path = desk.file("a.txt", "a\x0cb\r\nc\u2028d\r\ne".encode("utf-16"))
    assert await desk.read(path) == "1\ta\x0cb\n2\tc\u2028d\n3\te"
    assert re.fullmatch(r"2\tc.d\n\[Lines 2-2( of 3)?. For more: offset=3\]", await desk.read(path, offset=2, limit=1))
    assert "the last line is 3" in await desk.read(path, offset=9)


async def test_following_the_advice_gives_every_line_once_within_the_limit(desk):
    lines = [f"{n} 日本語" * (n % 9) for n in range(900)]
    path = desk.file("a.txt", "\n".join(lines) + "\n")
    seen, offset = [], 1
    while offset:
        page = await desk.read(path, offset=offset)
        assert len(page.encode()) <= LIMIT
        seen += re.findall(r"^\d+\t(.*)", page, re.MULTILINE)
        offset = int(more[1]) if (more := re.search(r"For more: offset=(\d+)", page)) else 0
    assert seen == lines


async def test_following_the_advice_gives_all_of_a_long_line(desk):
    line = "".join(f"é{n} " for n in range(12_000))
    path = desk.file("a.txt", f"{line}\r\nnext\r\n")
    seen, options = "", {}
    while True:
        page = await desk.read(path, **options)
        assert len(page.encode()) <= LIMIT
        seen += re.match(r"1\t([^…\n]*)", page)[1]
        if not (more := re.search(r"offset=1 limit=1 column=(\d+)", page)):
            break
        options = {"offset": 1, "limit": 1, "column": int(more[1])}
    assert seen == line


async def test_a_column_that_would_fill_the_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_FILE_BYTES", 1)
    desk = Desk(tmp_path)
    with pytest.raises(ToolError, match="with a command"):
        await desk.read(desk.file("a.txt", "line\n"), column=10**9)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_a_far_offset_finds_its_line(desk, encoding):
    path = desk.file("a.txt", "".join(f"é{n}\r\n" for n in range(1, 60_001)).encode(encoding))
    assert await desk.read(path, offset=59_999) == "59999\té59999\n60000\té60000"
    assert "the last line is 60000" in await desk.read(path, offset=70_000)


async def test_a_binary_file_is_named_not_dumped(desk):
    assert "a.bin is a binary file of 2,560 bytes" in await desk.read(desk.file("a.bin", bytes(range(256)) * 10))


async def test_an_image_is_known_by_its_bytes(tmp_path):
    desk, data = Desk(tmp_path), b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
    desk.file("shot", data)
    image = (await use(desk.tools["read"], path="shot")).content[1]
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", data)
    with pytest.raises(ToolError, match="Read a smaller copy"):
        await desk.read(desk.file("big.png", data + bytes(4_000_000)))


async def test_an_empty_file_says_so(tmp_path):
    desk = Desk(tmp_path)
    assert await desk.read(desk.file("a.txt", "")) == "[a.txt is empty.]"


@pytest.mark.parametrize(
    ("name", "said"), [("absent", "does not exist"), (".", "list_dir"), ("pipe", "pipe"), ("loop", "symbolic links")]
)
async def test_what_is_no_file_is_refused_unopened(tmp_path, name, said):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(ToolError, match=said):
        await Desk(tmp_path).read(name)
