import base64
import json

import pytest

from acp_agent.extensions.mcp.results import MAX_IMAGES, tool_result
from acp_agent.loop.messages import Image
from acp_agent.workspace.process.output import Output


@pytest.mark.parametrize(
    ("text", "structured", "given"),
    [
        (None, {"a": "é"}, '{"a": "é"}'),
        ("Found one.", {"ids": [7]}, 'Found one.\n{"ids": [7]}'),
        ('{"a":"x\\ny","b":true}', {"a": "x\ny", "b": True}, '{"a":"x\\ny","b":true}'),
        ("two\nlines", {"result": "two\nlines"}, "two\nlines"),
        (None, None, "[The server gave no text.]"),
    ],
)
def test_structured_data_is_given_once(text, structured, given):
    content = [{"type": "text", "text": text}] if text else []
    assert tool_result({"content": content, "structuredContent": structured}, 999, None).text == given


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ({"type": "resource", "resource": {"uri": "db://a", "text": "rows"}}, "[db://a]\nrows"),
        ({"type": "resource", "resource": {"uri": "db://a", "blob": "AAAA"}}, "db://a is binary"),
        ({"resource": {"uri": "a", "blob": base64.b64encode("café".encode()).decode()}}, "[a]\ncafé"),
        ({"resource": {"uri": "a", "mimeType": "image/svg+xml", "blob": "PHN2Zy8+"}}, "<svg/>"),
        ({"type": "resource_link", "uri": "db://a", "name": "A"}, "Link to A: db://a"),
        ({"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}, "audio/wav is left out"),
        ({"type": "image", "data": "AAAA", "mimeType": "image/tiff"}, "only PNG"),
        ({"type": "image", "data": "???", "mimeType": "image/png"}, "not base64"),
    ],
)
def test_other_content_becomes_text(block, words):
    (only,) = tool_result({"content": [block]}, 999, None).content
    assert words in only.text


def test_images_are_bounded():
    result = tool_result(
        {"content": [{"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/jpeg"}] * 20}, 999, None
    )
    assert result.content[1:] == (Image("iVBORw0KGgo=", "image/png"),) * MAX_IMAGES and "of 20" in result.text


@pytest.mark.parametrize("as_text", [False, True])
def test_an_image_is_not_also_given_as_base64(as_text):
    image = {"type": "image", "data": "iVBORw0KGgoA" + "AAAA" * 20, "mimeType": "image/png"}
    structured = {"shot": image["data"], "width": 640}
    content = [image, *[{"type": "text", "text": json.dumps(structured)}] * as_text]
    text = tool_result({"content": content, "structuredContent": structured}, 999, None).text
    assert "AAAA" not in text and text.count("640") == 1


def test_a_long_result_is_saved_whole_in_short_lines_and_without_its_secrets(tmp_path):
    token = "ghp_" + "a1B2c3D4e5F6" * 3
    rows = [f"row-é-{n}" for n in range(2000)]
    output = Output(log := tmp_path / "saved.log")
    result = tool_result({"content": [{"text": json.dumps([*rows, token], ensure_ascii=False)}]}, 5000, output).text
    output.close()
    lines = log.read_text().splitlines()
    assert json.loads("".join(lines))[:-1] == rows and all(len(line) <= 1000 and line[-1] in ", ]" for line in lines)
    assert result.startswith(lines[0]) and str(log) in result and len(result.encode()) <= 5000
    assert token not in result + log.read_text()


def test_a_result_that_cannot_be_saved_names_no_file(tmp_path):
    text = tool_result({"content": [{"text": "a\n" * 999}]}, 999, Output(tmp_path / "gone/saved.log")).text
    assert "left out" in text and "saved.log" not in text
