import pytest

from acp_agent.extensions.mcp.results import MAX_IMAGES, tool_result
from acp_agent.loop.messages import Image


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
    assert tool_result({"content": content, "structuredContent": structured}, 999).text == given


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ({"type": "resource", "resource": {"uri": "db://a", "text": "rows"}}, "[db://a]\nrows"),
        ({"type": "resource", "resource": {"uri": "db://a", "blob": "AAAA"}}, "db://a is binary"),
        ({"type": "resource_link", "uri": "db://a", "name": "A"}, "Link to A: db://a"),
        ({"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}, "audio/wav is left out"),
        ({"type": "image", "data": "AAAA", "mimeType": "image/tiff"}, "only PNG"),
        ({"type": "image", "data": "???", "mimeType": "image/png"}, "not base64"),
    ],
)
def test_other_content_becomes_text(block, words):
    (only,) = tool_result({"content": [block]}, 999).content
    assert words in only.text


def test_images_are_bounded():
    result = tool_result({"content": [{"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/jpeg"}] * 20}, 999)
    assert result.content[1:] == (Image("iVBORw0KGgo=", "image/png"),) * MAX_IMAGES and "of 20" in result.text
