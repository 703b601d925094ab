import random

import pytest

from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.output import KEPT_LOGS, Logs, Output, plain_text


@pytest.mark.parametrize(
    ("printed", "text"),
    [
        (b"\x1b[1;31mred\x1b[0m\x1b(B", "red"),
        (b"\x1b]0;title\x07a\x1b]8;;file:///x\x1b\\link\x1b]8;;\x1b\\", "alink"),
        (b"10%\r50%\r100%\r\ndone\r\n", "100%\ndone\n"),
        (b"N\bNA\bA\0\x07\tb", "NA\tb"),
        (b"caf\xe9", "caf\ufffd"),
    ],
)
def test_plain_text(printed, text):
    assert plain_text(printed) == text


def test_any_output_fits_its_limit_and_keeps_both_ends(tmp_path):
    rng = random.Random(1)
    for _ in range(60):
        output, limit = Output(tmp_path / "log"), rng.choice([500, 5000, 50_000])
        pieces = ["é" * 3000, "word\n" * 300, "\x1b[0m", "\n", "漢字", "x" * 90_000]
        printed = ("<<\n" + "".join(rng.choices(pieces, k=rng.randrange(20))) + "\n>>").encode()
        for start in range(0, len(printed), 4099):
            output.add(printed[start : start + 4099])
        text = output.take(limit)
        output.close()
        assert len(text.encode()) <= limit and "\x1b" not in text
        assert text.startswith("<<") and ">>" in text and max(map(len, text.split("\n"))) < 2100
        if str(tmp_path) in text:
            assert (tmp_path / "log").read_bytes() == printed
        else:
            assert text == plain_text(printed) and not (tmp_path / "log").exists()


def test_a_log_that_cannot_be_written_costs_only_the_log(tmp_path):
    output = Output(tmp_path / "missing/log")
    output.add(b"line\n" * 1000 + b"end")
    text = output.take(400)
    assert text.endswith("end") and "to a file" in text


async def test_old_logs_are_removed():
    children = Children()
    logs = Logs(children)
    for _ in range(KEPT_LOGS + 3):
        output = logs.new_output()
        output.add(b"line\n" * 1000)
        output.take(400)
        output.close()
    assert len(list(children.command_folder().iterdir())) == KEPT_LOGS
    await children.aclose()
